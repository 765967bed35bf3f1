{{- with .Values.ingress }}
{{- if .enabled }}
{{- $name := include "steadybeat.fullname" $ }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "steadybeat.metadata" (list $ "web") | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tls }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- if and $.Values.flower.enabled (not $.Values.flower.url) }}
          - path: {{ include "steadybeat.flowerPath" $ }}
            pathType: Prefix
            backend:
              service: {name: {{ $name }}-flower, port: {name: http}}
          {{- end }}
          - path: {{ (include "steadybeat.consoleUrl" $ | urlParse).path | default "/" | quote }}
            pathType: Prefix
            backend:
              service: {name: {{ $name }}-web, port: {name: http}}
{{- end }}
{{- end }}
