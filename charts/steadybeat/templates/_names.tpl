{{/* At most 40 characters, which leaves room for every suffix. */}}
{{- define "steadybeat.fullname" -}}
{{- $name := .Values.fullnameOverride | default (contains "steadybeat" .Release.Name | ternary .Release.Name (printf "%s-steadybeat" .Release.Name)) | replace "." "-" -}}
{{- if gt (len $name) 40 -}}
{{- printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{- define "steadybeat.releaseSelector" -}}
app.kubernetes.io/name: steadybeat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* This and the next two take (list $ component). */}}
{{- define "steadybeat.selector" -}}
{{ include "steadybeat.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "steadybeat.labels" -}}
{{- $root := first . -}}
{{ include "steadybeat.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "steadybeat.metadata" -}}
name: {{ include "steadybeat.fullname" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "steadybeat.labels" . | nindent 2 }}
{{- end }}

{{- define "steadybeat.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{- define "steadybeat.ingressUrl" -}}
{{- with .Values.ingress -}}
{{- if .enabled }}http{{ if .tls }}s{{ end }}://{{ .host }}{{ end -}}
{{- end -}}
{{- end }}

{{- define "steadybeat.consoleUrl" -}}
{{ .Values.web.url | default (include "steadybeat.ingressUrl" .) }}
{{- end }}

{{/* On the console's host name, Flower receives the console's session cookie. */}}
{{- define "steadybeat.flowerPath" -}}
{{- if .Values.flower.url -}}
{{ (urlParse .Values.flower.url).path | trimSuffix "/" }}
{{- else if .Values.ingress.enabled -}}
/flower
{{- end -}}
{{- end }}

{{- define "steadybeat.flowerUrl" -}}
{{ .Values.flower.url | default (print (include "steadybeat.ingressUrl" . | default "http://localhost:5555") (include "steadybeat.flowerPath" .)) }}
{{- end }}
