{{- with .Values.trial }}
{{- if .enabled }}
{{- $name := include "steadybeat.fullname" $ }}
{{- /* 999 is the user of both official images. Where the cluster assigns users, it assigns these too. */}}
{{- $user := deepCopy $.Values.podSecurityContext }}
{{- range list "runAsUser" "runAsGroup" "fsGroup" }}{{ if get $user . }}{{ $_ := set $user . 999 }}{{ end }}{{ end }}
{{- /* PostgreSQL refuses a folder that was opened to the group again when it was mounted. */}}
{{- $_ := set $user "fsGroupChangePolicy" "OnRootMismatch" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "steadybeat.metadata" (list $ "trial") | nindent 2 }}
data:
  password: {{ b64enc .password }}
  # It keeps nothing on disk: runs whose messages are lost are sent again.
  redis.conf: {{ printf "requirepass %s\nsave \"\"\n" .password | b64enc }}
{{- range $component, $port := dict "postgresql" 5432 "redis" 6379 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "steadybeat.metadata" (list $ $component) | nindent 2 }}
spec:
  selector:
    {{- include "steadybeat.selector" (list $ $component) | nindent 4 }}
  ports:
    - {name: {{ $component }}, port: {{ $port }}}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "steadybeat.metadata" (list $ "postgresql") | nindent 2 }}
spec:
  serviceName: {{ $name }}-postgresql
  replicas: 1
  selector:
    matchLabels:
      {{- include "steadybeat.selector" (list $ "postgresql") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "steadybeat.selector" (list $ "postgresql") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml $user | nindent 8 }}
      containers:
        - name: postgresql
          image: {{ quote .postgresql.image }}
          args: [-c, max_connections=200]
          env:
            - {name: POSTGRES_USER, value: steadybeat}
            - {name: PGDATA, value: /var/lib/postgresql/data/steadybeat}
            {{- include "steadybeat.secretVariable" (list "POSTGRES_PASSWORD" dict (print $name "-trial") "password") | nindent 12 }}
          ports:
            - {name: postgresql, containerPort: 5432}
          # By TCP, on which the image does not listen while it is still creating the database.
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=steadybeat]}
            periodSeconds: 5
            timeoutSeconds: 4
          securityContext:
            {{- toYaml $.Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml .postgresql.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .postgresql.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .postgresql.storage }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "steadybeat.metadata" (list $ "redis") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "steadybeat.selector" (list $ "redis") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "steadybeat.selector" (list $ "redis") | nindent 8 }}
      annotations:
        checksum/config: {{ print $name .password | sha256sum }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml $user | nindent 8 }}
      containers:
        - name: redis
          image: {{ quote .redis.image }}
          command: [redis-server, /etc/redis/redis.conf]
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 5
          securityContext:
            {{- toYaml $.Values.securityContext | nindent 12 }}
          resources:
            {{- toYaml .redis.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/redis, readOnly: true}
      volumes:
        - name: config
          secret:
            secretName: {{ $name }}-trial
            items: [{key: redis.conf, path: redis.conf}]
{{- end }}
{{- end }}
