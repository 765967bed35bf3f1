{{/* What the schema cannot say, or cannot say clearly. */}}
{{- define "steadybeat.checks" -}}
{{- $v := .Values -}}
{{- range $name, $example := dict "database" "postgres://user:password@host:5432/name" "broker" "redis://:password@host:6379/0" -}}
  {{- $server := get $v $name -}}
  {{- if and $v.trial.enabled (or $server.url $server.existingSecret) -}}
    {{- fail (printf "trial.enabled brings its own %s: turn it off, or remove %s.url and %s.existingSecret" $name $name $name) -}}
  {{- else if not (or $v.trial.enabled $server.url $server.existingSecret) -}}
    {{- fail (printf "Steadybeat needs a database and a broker: set %s.url (as in %s) or %s.existingSecret. For a trial with both, set trial.enabled=true" $name $example $name) -}}
  {{- end -}}
{{- end -}}
{{/* Not in the schema, whose errors would repeat the password. */}}
{{- range $name, $url := dict "database.url" $v.database.url "setup.database.url" $v.setup.database.url -}}
  {{- if and $url (not (regexMatch "^(postgres|postgresql|mysql|mariadb)://" $url)) -}}
    {{- fail (printf "%s must start with postgres:// (or mysql://, if your image has the mysql extra); pods cannot share a SQLite file" $name) -}}
  {{- end -}}
{{- end -}}
{{- if and $v.broker.url (not (regexMatch "^(rediss?|amqps?|sentinel)://" $v.broker.url)) -}}
  {{- fail "broker.url must start with redis://, rediss://, sentinel://, amqp:// or amqps://" -}}
{{- end -}}
{{- if and $v.trial.enabled (not (regexMatch "^[A-Za-z0-9_.~-]{12,}$" $v.trial.password)) -}}
  {{- fail "set trial.password to 12 or more letters, digits or _.~- (there is no default), as in: --set trial.password=$(openssl rand -hex 16)" -}}
{{- end -}}
{{- if and $v.secretKey.value (lt (len $v.secretKey.value) 32) -}}
  {{- fail "secretKey.value is too short to be safe; use 32 random characters or more" -}}
{{- end -}}
{{- range $name, $field := dict "database" "url" "broker" "url" "secretKey" "value" "admin" "password" -}}
  {{- if and (get (get $v $name) $field) (get $v $name).existingSecret -}}
    {{- fail (printf "set %s.%s or %s.existingSecret, not both" $name $field $name) -}}
  {{- end -}}
{{- end -}}

{{- $set := dict "STEADYBEAT_DATABASE_URL" "database.url" "STEADYBEAT_BROKER_URL" "broker.url" "STEADYBEAT_SECRET_KEY" "secretKey.value" "STEADYBEAT_MODULES" "modules or imageModules" -}}
{{- range $name := concat (keys $v.env) (keys $v.secretEnv) -}}
  {{- if hasKey $set $name -}}
    {{- fail (printf "the chart sets %s itself; use %s" $name (get $set $name)) -}}
  {{- else if and (hasKey $v.env $name) (regexMatch "^(STEADYBEAT_SECRET_.*|STEADYBEAT_ALERT_URLS|SENTRY_DSN)$" $name) -}}
    {{- fail (printf "env.%s is a secret; put it in secretEnv, or in a Secret named in envFrom" $name) -}}
  {{- end -}}
{{- end -}}
{{- include "steadybeat.loginChecks" . -}}

{{- $seen := dict -}}
{{- range $v.workers -}}
  {{- if hasKey $seen .name }}{{ fail (printf "workers has two pools named %q" .name) }}{{ end -}}
  {{- $_ := set $seen .name true -}}
{{- end -}}
{{- if and $v.ingress.enabled (not (and $v.ingress.host $v.web.enabled)) -}}
  {{- fail "ingress.enabled needs ingress.host and web.enabled" -}}
{{- end -}}
{{- if and $v.monitoring.serviceMonitor.enabled (not (and $v.monitoring.serviceMonitor.tokenSecret $v.web.enabled)) -}}
  {{- fail "monitoring.serviceMonitor needs web.enabled and tokenSecret: a Secret with a token from \"steadybeat token create NAME --role metrics\"" -}}
{{- end -}}
{{- if and $v.monitoring.rules.enabled (not $v.web.enabled) -}}
  {{- fail "monitoring.rules needs web.enabled, which serves the metrics" -}}
{{- end -}}
{{- end }}
