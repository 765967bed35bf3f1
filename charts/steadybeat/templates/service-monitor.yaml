{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (include "steadybeat.metadata" (list $ "web") | fromYaml) (dict "labels" .labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "steadybeat.selector" (list $ "web") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .interval }}
      authorization:
        type: Bearer
        credentials: {name: {{ quote .tokenSecret }}, key: {{ quote .tokenSecretKey }}}
{{- end }}
{{- end }}
