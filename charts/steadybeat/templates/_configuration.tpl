{{/* Derived, never random: a tool that renders without the cluster, as Argo CD does, must get the same key each time. */}}
{{- define "steadybeat.secretKey" -}}
{{- $password := .Values.trial.enabled | ternary .Values.trial.password (regexFind "^[a-z]+://[^/:@]*:[^/]+@" .Values.database.url) -}}
{{- if .Values.secretKey.value -}}
{{ .Values.secretKey.value }}
{{- else if $password -}}
{{ list "secret key" .Release.Namespace .Release.Name $password | toJson | sha256sum }}
{{- else -}}
{{- include "steadybeat.checks" . -}}{{/* A missing database is the better message, whichever template comes first. */ -}}
{{ fail "set secretKey.value (32 random characters or more) or secretKey.existingSecret; the chart can derive a key only from a password in database.url" }}
{{- end -}}
{{- end }}

{{/* The secrets that were given as values, and that the hook needs too. */}}
{{- define "steadybeat.secrets" -}}
{{- $data := dict -}}
{{- range $name, $value := .Values.secretEnv }}{{ $_ := set $data $name $value }}{{ end -}}
{{- if .Values.trial.enabled -}}
  {{- $name := include "steadybeat.fullname" . -}}
  {{- $_ := set $data "database-url" (printf "postgres://steadybeat:%s@%s-postgresql:5432/steadybeat" .Values.trial.password $name) -}}
  {{- $_ := set $data "broker-url" (printf "redis://:%s@%s-redis:6379/0" .Values.trial.password $name) -}}
{{- end -}}
{{- with .Values.database.url }}{{ $_ := set $data "database-url" . }}{{ end -}}
{{- with .Values.broker.url }}{{ $_ := set $data "broker-url" . }}{{ end -}}
{{ toJson $data }}
{{- end }}

{{/* As the last, with the key and the client secret, for the pods that last. */}}
{{- define "steadybeat.podSecrets" -}}
{{- $data := include "steadybeat.secrets" . | fromJson -}}
{{- if and (or .Values.web.enabled .Values.flower.enabled) (not .Values.secretKey.existingSecret) -}}
  {{- $_ := set $data "secret-key" (include "steadybeat.secretKey" .) -}}
{{- end -}}
{{- with (.Values.sso).clientSecret }}{{ $_ := set $data "sso-client-secret" . }}{{ end -}}
{{ toJson $data }}
{{- end }}

{{- define "steadybeat.secretData" -}}
{{- $encoded := dict -}}
{{- range $key, $value := . }}{{ $_ := set $encoded $key (b64enc $value) }}{{ end -}}
{{ toYaml $encoded }}
{{- end }}

{{/* Always at least one, or removing the last job would retire nothing. */}}
{{- define "steadybeat.jobFiles" -}}
{{- $files := dict "jobs" (dict "jobs" .Values.jobs | toYaml) -}}
{{ merge $files .Values.jobFiles | toJson }}
{{- end }}

{{/* Jobs belong to their file's base name. With one name for all, the jobs of a file that is dropped are retired too. */}}
{{- define "steadybeat.jobFileName" -}}
helm-{{ include "steadybeat.fullname" . }}.yaml
{{- end }}

{{- define "steadybeat.files" -}}
{{ merge (include "steadybeat.jobFiles" . | fromJson) .Values.modules | toYaml }}
{{- end }}

{{/* Takes (list variable values ownSecret ownKey). */}}
{{- define "steadybeat.secretVariable" -}}
{{- $given := index . 1 -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef:
      name: {{ $given.existingSecret | default (index . 2) | quote }}
      key: {{ empty $given.existingSecret | ternary (last .) $given.existingSecretKey | quote }}
{{- end }}

{{/* Takes root, source (the name of the Secret) and, optionally, database and env. */}}
{{- define "steadybeat.env" -}}
{{- $v := .root.Values -}}
{{- $modules := $v.imageModules -}}
{{- range keys $v.modules | sortAlpha }}{{ $modules = append $modules (print "/etc/steadybeat/modules/" .) }}{{ end -}}
{{- $plain := dict "HOME" "/tmp" "STEADYBEAT_HOME" "/tmp/steadybeat" "STEADYBEAT_LOG_FORMAT" "json" "STEADYBEAT_MODULES" (join "," $modules) -}}
{{- with include "steadybeat.consoleUrl" .root }}{{ $_ := set $plain "STEADYBEAT_CONSOLE_URL" . }}{{ end -}}
{{- if $v.broker.caSecret }}{{ $_ := set $plain "STEADYBEAT_BROKER_CA_FILE" "/etc/steadybeat-broker/ca.crt" }}{{ end -}}
{{- range $name, $value := .env }}{{ $_ := set $plain $name $value }}{{ end -}}
{{- range $name, $value := $v.env }}{{ $_ := set $plain $name $value }}{{ end -}}
{{ include "steadybeat.secretVariable" (list "STEADYBEAT_DATABASE_URL" (.database | default $v.database) .source "database-url") }}
{{ include "steadybeat.secretVariable" (list "STEADYBEAT_BROKER_URL" $v.broker .source "broker-url") }}
{{- range keys $v.secretEnv | sortAlpha }}
{{ include "steadybeat.secretVariable" (list . dict $.source .) }}
{{- $_ := unset $plain . }}
{{- end }}
{{- range $v.extraEnv }}{{ $_ := unset $plain .name }}{{ end }}
{{- range $name, $value := $plain }}
- name: {{ $name | quote }}
  {{- /* Kubernetes would expand $(NAME), and toString would write a million as 1e+06. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | replace "$" "$$" | quote }}
{{- end }}
{{- with $v.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
