{{- $name := include "steadybeat.fullname" . }}
{{- $test := dict "root" . "component" "test" "own" .Values.setup "source" (print $name "-config") }}
{{- $_ := set $test "annotations" (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation") }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test
  namespace: {{ quote .Release.Namespace }}
  {{- include "steadybeat.podMetadata" $test | nindent 2 }}
spec:
  restartPolicy: Never
  {{- include "steadybeat.pod" $test | nindent 2 }}
  containers:
    - name: check
      command:
        - python
        - -c
        - |
          import os, re, subprocess, sys, urllib.request

          check = subprocess.run(["steadybeat", "check"], stdout=subprocess.PIPE, text=True)
          print(check.stdout)
          # The command only warns of this.
          if check.returncode or not re.search("^ok +processes", check.stdout, re.MULTILINE):
              sys.exit("A check failed, or no beat or no worker is alive.")
          if url := os.environ.get("READINESS_URL"):
              direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
              print("The console says:", direct.open(url, timeout=10).read().decode())
      {{- include "steadybeat.container" $test | nindent 6 }}
        {{- if .Values.web.enabled }}
        - {name: READINESS_URL, value: "http://{{ $name }}-web:{{ .Values.web.service.port }}/readyz"}
        {{- end }}
