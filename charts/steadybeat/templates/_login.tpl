{{/* `helm upgrade --reuse-values` leaves out the values that an earlier chart lacked, so each may be missing. */}}

{{/* "true", or empty. */}}
{{- define "steadybeat.allowsPasswords" -}}
{{- if ne (toString .Values.passwordLogin) "false" }}true{{ end -}}
{{- end }}

{{/* "true", or empty. */}}
{{- define "steadybeat.createsAdmin" -}}
{{- if or .Values.admin.password .Values.admin.existingSecret }}{{ include "steadybeat.allowsPasswords" . }}{{ end -}}
{{- end }}

{{/* The variables that the console and Flower must agree on. */}}
{{- define "steadybeat.loginEnv" -}}
{{- $env := dict -}}
{{- with (.Values.sso).issuer }}{{ $_ := set $env "STEADYBEAT_SSO_ISSUER" . }}{{ end -}}
{{- if not (include "steadybeat.allowsPasswords" .) }}{{ $_ := set $env "STEADYBEAT_PASSWORD_LOGIN" "false" }}{{ end -}}
{{- if .Values.flower.enabled }}{{ $_ := set $env "STEADYBEAT_FLOWER_URL" (include "steadybeat.flowerUrl" .) }}{{ end -}}
{{ toJson $env }}
{{- end }}

{{/* The rest is for the console, since only it calls the provider. */}}
{{- define "steadybeat.providerEnv" -}}
{{- $env := dict -}}
{{- if (.Values.sso).issuer -}}
  {{- $sso := .Values.sso -}}
  {{- $env = dict "STEADYBEAT_SSO_CLIENT_ID" $sso.clientId "STEADYBEAT_SSO_GROUPS" (toJson $sso.groups) -}}
  {{- with $sso.groupsClaim }}{{ $_ := set $env "STEADYBEAT_SSO_GROUPS_CLAIM" . }}{{ end -}}
  {{- with $sso.sessionMinutes }}{{ $_ := set $env "STEADYBEAT_SSO_SESSION_MINUTES" (toString .) }}{{ end -}}
  {{- if hasKey $sso "scopes" }}{{ $_ := set $env "STEADYBEAT_SSO_SCOPES" (join " " $sso.scopes | default "openid") }}{{ end -}}
{{- end -}}
{{ toJson $env }}
{{- end }}

{{- define "steadybeat.loginChecks" -}}
{{- $sso := .Values.sso | default dict -}}
{{- $safe := "^(https://[^/@]+|http://(localhost|127[.]0[.]0[.]1)(:[0-9]+)?)(/[^?#]*)?$" -}}
{{- if $sso.issuer -}}
  {{- if not .Values.web.enabled -}}
    {{- fail "sso needs web.enabled; a Django project keeps its own login" -}}
  {{- else if or (not (regexMatch $safe $sso.issuer)) (contains "/.well-known/" $sso.issuer) -}}
    {{- fail "sso.issuer must be like https://login.example.com/realms/staff, without a login, a query or /.well-known/ in it" -}}
  {{- else if not (and $sso.clientId (or $sso.clientSecret $sso.existingSecret) $sso.groups) -}}
    {{- fail "sso.issuer also needs sso.clientId, sso.groups, and sso.clientSecret or sso.existingSecret" -}}
  {{- else if and $sso.clientSecret $sso.existingSecret -}}
    {{- fail "set sso.clientSecret or sso.existingSecret, not both" -}}
  {{- else if not (regexMatch $safe (.Values.env.STEADYBEAT_CONSOLE_URL | default (include "steadybeat.consoleUrl" .))) -}}
    {{- fail "sso needs the console's https address, to which the provider returns: set web.url, or an Ingress with tls" -}}
  {{- end -}}
  {{- range $group, $given := $sso.groups -}}
    {{- range kindIs "string" $given | ternary (list $given) $given -}}
      {{- if not (regexMatch "^((viewer|operator|admin)(:.+)?|group:.+)$" .) -}}
        {{- fail (printf "sso.groups gives %q the entry %q; use viewer, operator, admin, ROLE:TEAM or group:NAME" $group .) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- else if or $sso.clientId $sso.clientSecret $sso.existingSecret $sso.groups -}}
  {{- fail "single sign-on also needs sso.issuer" -}}
{{- else if not (include "steadybeat.allowsPasswords" .) -}}
  {{- fail "passwordLogin is off and sso.issuer is empty, so nobody could log in" -}}
{{- end -}}
{{- range $name := concat (keys .Values.env) (keys .Values.secretEnv) -}}
  {{- if regexMatch "^STEADYBEAT_(SSO_.*|PASSWORD_LOGIN)$" $name -}}
    {{- fail (printf "the chart sets %s itself, and only where it is needed; use sso and passwordLogin" $name) -}}
  {{- end -}}
{{- end -}}
{{- end }}
