{{- include "steadybeat.deployment" (dict
  "root" . "component" "beat" "own" .Values.beat
  "args" (list "beat")
  "env" (dict "STEADYBEAT_PROBE_HOST" .Values.listenAddress "STEADYBEAT_PROBE_PORT" "8001")
  "port" 8001 "live" "/healthz" "ready" "/readyz"
  "gracePeriodSeconds" 30
  "migrates" .Values.trial.enabled
) }}
