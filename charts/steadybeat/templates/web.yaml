{{- if .Values.web.enabled }}
{{- $service := print (include "steadybeat.fullname" .) "-web" }}
{{- $inNamespace := print $service "." .Release.Namespace }}
{{- $hosts := list $service $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc.cluster.local") }}
{{- $env := merge (include "steadybeat.loginEnv" . | fromJson) (include "steadybeat.providerEnv" . | fromJson) }}
{{- if .Values.ingress.enabled }}
{{- $hosts = append $hosts .Values.ingress.host }}
{{- $_ := set $env "STEADYBEAT_PROXY_COUNT" "1" }}
{{- end }}
{{- $_ := set $env "STEADYBEAT_ALLOWED_HOSTS" (concat $hosts .Values.web.allowedHosts | join ",") }}
{{- /* Requests that wait for a frozen database can take up every thread, so only the port is asked for liveness. */}}
{{- include "steadybeat.deployment" (dict
  "root" . "component" "web" "own" .Values.web
  "args" (list "web" (print "--host=" .Values.listenAddress) "--port=8000" (print "--workers=" .Values.web.processes))
  "env" $env "hasSecretKey" true "hasClientSecret" (.Values.sso).issuer
  "port" 8000 "live" "/healthz" "ready" "/readyz" "livesByPort" true
  "gracePeriodSeconds" 30 "lingers" true
) }}
---
{{ include "steadybeat.service" (list . "web") }}
{{- end }}
