{{- with .Values.monitoring.rules }}
{{- if .enabled }}
{{- $ours := printf "namespace=%q, service=\"%s-web\"" $.Release.Namespace (include "steadybeat.fullname" $) }}
# Every web pod reports the same figures, so the rules take the maximum and never the sum.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "steadybeat.metadata" (list $ "alerts") | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  groups:
    - name: steadybeat
      rules:
        - alert: SteadybeatMetricsMissing
          expr: absent(steadybeat_live_nodes{ {{- $ours -}} })
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Steadybeat's metrics cannot be read. The database or the console is down, or the token is wrong.
        - alert: SteadybeatBeatStalled
          expr: min by (namespace, service) (steadybeat_beat_tick_age_seconds{ {{- $ours -}} }) > 60
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: No beat has ticked for a minute, so no job is being started.
        - alert: SteadybeatNoWorker
          expr: max by (namespace, service) (steadybeat_worker_capacity{ {{- $ours -}} }) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No worker takes runs. All have gone or are stopping.
        - alert: SteadybeatBrokerDown
          expr: max by (namespace, service) (steadybeat_broker_up{ {{- $ours -}} }) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No beat reaches the broker. Runs wait in the database meanwhile.
        - alert: SteadybeatRunsLate
          expr: >-
            histogram_quantile(0.95, max by (namespace, service, le)
            (rate(steadybeat_run_lateness_seconds_bucket{ {{- $ours -}} }[10m]))) > {{ .latenessSeconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: One run in twenty starts more than {{ .latenessSeconds }} s late.
        - alert: SteadybeatQueueBacklog
          expr: max by (namespace, service, queue) (steadybeat_queue_depth{ {{- $ours -}} }) > {{ int .queueDepth }}
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: {{ "{{ $value }} messages wait in the queue {{ $labels.queue }}." | quote }}
        - alert: SteadybeatRunsLost
          expr: max by (namespace, service) (increase(steadybeat_runs_total{ {{- $ours -}} , status="lost"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Runs were lost. A worker was killed, ran out of memory or outlasted its grace period.
        - alert: SteadybeatIncidentsOpen
          expr: max by (namespace, service) (steadybeat_open_incidents{ {{- $ours -}} }) > 0
          for: 1h
          labels: {severity: info}
          annotations:
            summary: Incidents have been open for an hour. The console lists them.
{{- end }}
{{- end }}
