{{- range .Values.workers }}
{{- $pool := mergeOverwrite (deepCopy $.Values.workerDefaults) . }}
{{- $component := print "worker-" .name }}
{{- $args := list "worker" (print "--concurrency=" (int $pool.concurrency)) (print "--pool=" $pool.pool) }}
{{- with $pool.queues }}{{ $args = append $args (print "--queues=" (join "," .)) }}{{ end }}
---
{{- /* A restart costs the runs in progress, so a worker gets two minutes to answer. */}}
{{ include "steadybeat.deployment" (dict
  "root" $ "component" $component "own" $pool
  "args" (concat $args $pool.extraArgs)
  "env" (dict "STEADYBEAT_PROBE_HOST" $.Values.listenAddress "STEADYBEAT_PROBE_PORT" "8001")
  "port" 8001 "live" "/healthz" "ready" "/readyz" "patience" 12
  "gracePeriodSeconds" $pool.gracePeriodSeconds
) }}
{{- with $pool.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}{{ fail (printf "pool %q: autoscaling.minReplicas is above maxReplicas" $pool.name) }}{{ end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "steadybeat.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "steadybeat.fullname" $ }}-{{ $component }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- with .metrics }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .targetCPUUtilization }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
