{{- if .Values.flower.enabled }}
{{- $path := include "steadybeat.flowerPath" . }}
{{- /* One replica: what Flower knows is in its memory, and two would disagree. */}}
{{- include "steadybeat.deployment" (dict
  "root" . "component" "flower" "own" (merge (dict "replicas" 1) .Values.flower)
  "args" (list "flower" (print "--host=" .Values.listenAddress) "--port=5555" (print "--url-prefix=" $path))
  "env" (.Values.ingress.enabled | ternary (dict "STEADYBEAT_PROXY_COUNT" "1") dict) "hasSecretKey" true
  "port" 5555 "live" (print $path "/healthcheck") "ready" (print $path "/healthcheck")
  "gracePeriodSeconds" 30
) }}
---
{{ include "steadybeat.service" (list . "flower") }}
{{- end }}
