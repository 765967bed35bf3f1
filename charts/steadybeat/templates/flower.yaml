{{- if .Values.flower.enabled }}
{{- $path := include "steadybeat.flowerPath" . }}
{{- $env := include "steadybeat.loginEnv" . | fromJson }}
{{- if .Values.ingress.enabled }}{{ $_ := set $env "STEADYBEAT_PROXY_COUNT" "1" }}{{ end }}
{{- /* One replica: what Flower knows is in its memory, and two would disagree. */}}
{{- include "steadybeat.deployment" (dict
  "root" . "component" "flower" "own" (merge (dict "replicas" 1) .Values.flower)
  "args" (list "flower" (print "--host=" .Values.listenAddress) "--port=5555" (print "--url-prefix=" $path))
  "env" $env "hasSecretKey" true
  "port" 5555 "live" (print $path "/healthcheck") "ready" (print $path "/healthcheck")
  "gracePeriodSeconds" 30
) }}
---
{{ include "steadybeat.service" (list . "flower") }}
{{- end }}
