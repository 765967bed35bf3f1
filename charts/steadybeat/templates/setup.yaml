{{- /*
The hook runs before the release's own resources exist or change, so it has a Secret and a ConfigMap of its own, and a
faulty job file or module stops a release before any pod is touched.

The trial database is one of those resources, so there the hook runs after them. `helm install --wait` and Argo CD
first wait for the pods, and the pods for the tables, so in a trial beat's init container migrates too.
*/}}
{{- $events := .Values.trial.enabled | ternary "post-install,post-upgrade,post-rollback" "pre-install,pre-upgrade,pre-rollback" }}
{{- $name := print (include "steadybeat.fullname" .) "-setup" }}
{{- $job := dict "root" . "component" "setup" "own" .Values.setup "source" $name }}
{{- $secrets := include "steadybeat.secrets" . | fromJson }}
{{- with .Values.setup.database }}
{{- if or .url .existingSecret }}{{ $_ := set $job "database" . }}{{ end }}
{{- with .url }}{{ $_ := set $secrets "database-url" . }}{{ end }}
{{- end }}
{{- with and (include "steadybeat.createsAdmin" .) .Values.admin.password }}{{ $_ := set $secrets "admin-password" . }}{{ end }}
{{- range $kind, $data := dict "Secret" (include "steadybeat.secretData" $secrets) "ConfigMap" (include "steadybeat.files" .) }}
---
apiVersion: v1
kind: {{ $kind }}
metadata:
  {{- include "steadybeat.metadata" (list $ "setup") | nindent 2 }}
  annotations:
    helm.sh/hook: {{ $events }}
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- $data | nindent 2 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "steadybeat.metadata" (list . "setup") | nindent 2 }}
  annotations:
    helm.sh/hook: {{ $events }}
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  activeDeadlineSeconds: {{ int .Values.setup.deadlineSeconds }}
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      {{- include "steadybeat.podMetadata" $job | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "steadybeat.pod" $job | nindent 6 }}
      initContainers:
        {{- if .Values.trial.enabled }}
        {{- include "steadybeat.waitForTrialDatabase" . | nindent 8 }}
        {{- end }}
        - name: migrate
          command: [steadybeat, migrate]
          {{- include "steadybeat.container" $job | nindent 10 }}
        {{- if include "steadybeat.createsAdmin" . }}
        - name: admin
          command: [steadybeat, user, create]
          args: [--role=admin, --password-env=ADMIN_PASSWORD, --if-missing, "--", {{ quote .Values.admin.name }}]
          {{- include "steadybeat.container" $job | nindent 10 }}
            {{- include "steadybeat.secretVariable" (list "ADMIN_PASSWORD" .Values.admin $name "admin-password") | nindent 12 }}
        {{- end }}
      containers:
        - name: apply
          command: [steadybeat, apply, --prune, --owner, {{ include "steadybeat.jobFileName" . | quote }}]
          args:
            {{- range include "steadybeat.jobFiles" . | fromJson | keys | sortAlpha }}
            - /etc/steadybeat/jobs/{{ . }}/{{ include "steadybeat.jobFileName" $ }}
            {{- end }}
            {{- range .Values.imageJobFiles }}
            - {{ quote . }}
            {{- end }}
          {{- include "steadybeat.container" $job | nindent 10 }}
