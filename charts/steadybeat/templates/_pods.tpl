{{/* Takes root, component, own (the component's values) and source (the name of the Secret and the ConfigMap). */}}
{{- define "steadybeat.pod" -}}
{{- $v := .root.Values -}}
automountServiceAccountToken: false
# A Service named steadybeat-something would otherwise inject STEADYBEAT_* variables.
enableServiceLinks: false
securityContext:
  {{- toYaml $v.podSecurityContext | nindent 2 }}
{{- with $v.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with $v.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.own $key | default (get $v $key) }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {}
  - name: files
    configMap:
      name: {{ .source }}
      items:
        {{- range keys $v.modules | sortAlpha }}
        - {key: {{ quote . }}, path: {{ print "modules/" . | quote }}}
        {{- end }}
        {{- /* Only the hook reads job files, so a change of jobs restarts nothing. */}}
        {{- range eq .component "setup" | ternary (include "steadybeat.jobFiles" .root | fromJson | keys | sortAlpha) (list "jobs") }}
        - {key: {{ quote . }}, path: {{ printf "jobs/%s/%s" . (include "steadybeat.jobFileName" $.root) | quote }}}
        {{- end }}
  {{- with $v.broker.caSecret }}
  - name: broker-ca
    secret:
      secretName: {{ quote . }}
      items:
        - {key: {{ $v.broker.caSecretKey | default "ca.crt" | quote }}, path: ca.crt}
  {{- end }}
  {{- with $v.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes the same, and what steadybeat.env takes. It ends in the list of variables, which the caller may add to. */}}
{{- define "steadybeat.container" -}}
{{- $v := .root.Values -}}
image: {{ include "steadybeat.image" .root | quote }}
imagePullPolicy: {{ $v.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml $v.securityContext | nindent 2 }}
resources:
  {{- toYaml .own.resources | nindent 2 }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: files, mountPath: /etc/steadybeat, readOnly: true}
  {{- if $v.broker.caSecret }}
  - {name: broker-ca, mountPath: /etc/steadybeat-broker, readOnly: true}
  {{- end }}
  {{- with $v.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with $v.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
env:
  {{- include "steadybeat.env" . | nindent 2 }}
{{- end }}

{{/* Takes root, component, own and, optionally, annotations. */}}
{{- define "steadybeat.podMetadata" -}}
{{- $v := .root.Values -}}
labels:
  {{- merge (include "steadybeat.labels" (list .root .component) | fromYaml) (.own.podLabels | default dict) $v.podLabels | toYaml | nindent 2 }}
annotations:
  {{- merge dict (.annotations | default dict) (.own.podAnnotations | default dict) $v.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{/*
A Deployment and its disruption budget. Takes root, component, own, args, port, live and ready (the probes' paths),
gracePeriodSeconds and, optionally, env, hasSecretKey, hasClientSecret, migrates, lingers, livesByPort and patience (in
liveness probes).
*/}}
{{- define "steadybeat.deployment" -}}
{{- $v := .root.Values -}}
{{- $named := list .root .component -}}
{{- $_ := set . "source" (print (include "steadybeat.fullname" .root) "-config") -}}
{{- $configuration := print (include "steadybeat.podSecrets" .root) (toJson $v.modules) -}}
{{- $_ := set . "annotations" (dict "checksum/config" (sha256sum $configuration)) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "steadybeat.metadata" $named | nindent 2 }}
spec:
  {{- if not (.own.autoscaling).enabled }}
  replicas: {{ .own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "steadybeat.selector" $named | nindent 6 }}
  template:
    metadata:
      {{- include "steadybeat.podMetadata" . | nindent 6 }}
    spec:
      {{- include "steadybeat.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .gracePeriodSeconds }}
      # Makes the pause container the first process, which reaps whatever a job's commands leave behind.
      shareProcessNamespace: true
      topologySpreadConstraints:
        {{- $spread := list -}}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        {{- $spread = append $spread (dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") }}
        {{- end }}
        {{- $selector := dict "labelSelector" (dict "matchLabels" (include "steadybeat.selector" $named | fromYaml)) "matchLabelKeys" (list "pod-template-hash") }}
        {{- range .own.topologySpreadConstraints | default $v.topologySpreadConstraints | default $spread }}
        - {{ merge (deepCopy .) $selector | toJson }}
        {{- end }}
      {{- if .migrates }}
      initContainers:
        {{- include "steadybeat.waitForTrialDatabase" .root | nindent 8 }}
        - name: migrate
          command: [steadybeat, migrate]
          {{- include "steadybeat.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: {{ first .args }}
          command: [steadybeat]
          args: {{ append .args "--wait-for-servers" | toJson }}
          ports:
            - {name: http, containerPort: {{ .port }}}
          # The port opens once the servers answer. Until then a restart would help nothing, so this waits for a day.
          startupProbe:
            httpGet: {port: http, path: {{ quote .live }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 43200
          livenessProbe:
            {{- if .livesByPort }}
            tcpSocket: {port: http}
            {{- else }}
            httpGet: {port: http, path: {{ quote .live }}}
            {{- end }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ .patience | default 3 }}
          readinessProbe:
            httpGet: {port: http, path: {{ quote .ready }}}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 3
          {{- if .lingers }}
          # Requests keep arriving for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          {{- include "steadybeat.container" . | nindent 10 }}
            {{- if .hasSecretKey }}
            {{- include "steadybeat.secretVariable" (list "STEADYBEAT_SECRET_KEY" $v.secretKey .source "secret-key") | nindent 12 }}
            {{- end }}
            {{- if .hasClientSecret }}
            {{- $sso := merge (deepCopy $v.sso) (dict "existingSecretKey" "sso-client-secret") }}
            {{- include "steadybeat.secretVariable" (list "STEADYBEAT_SSO_CLIENT_SECRET" $sso .source "sso-client-secret") | nindent 12 }}
            {{- end }}
{{- if $v.disruptionBudgets }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "steadybeat.metadata" $named | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the database is away no pod is ready, and that must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "steadybeat.selector" $named | nindent 6 }}
{{- end }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "steadybeat.service" -}}
{{- $service := (get (first .).Values (last .)).service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "steadybeat.metadata" . | nindent 2 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "steadybeat.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ $service.port }}, targetPort: http}
{{- end }}

{{- define "steadybeat.waitForTrialDatabase" -}}
- name: wait-for-database
  image: {{ .Values.trial.postgresql.image | quote }}
  command: [sh, -c, 'until pg_isready --username=steadybeat; do sleep 1; done']
  env:
    - {name: PGHOST, value: {{ include "steadybeat.fullname" . }}-postgresql}
    - {name: PGPORT, value: "5432"}
  securityContext:
    {{- toYaml .Values.securityContext | nindent 4 }}
  resources:
    requests: {cpu: 10m, memory: 16Mi}
{{- end }}
