{{- include "steadybeat.checks" . -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "steadybeat.metadata" (list . "config") | nindent 2 }}
data:
  {{- include "steadybeat.secretData" (include "steadybeat.podSecrets" . | fromJson) | nindent 2 }}
---
# It holds the job files too: Argo CD does not compare hooks, and would not notice a change to the jobs alone.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "steadybeat.metadata" (list . "config") | nindent 2 }}
data:
  {{- include "steadybeat.files" . | nindent 2 }}
