{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $release := dict "podSelector" (dict "matchLabels" (include "steadybeat.releaseSelector" $ | fromYaml)) }}
# Shuts every pod of the release, but for the next policies. A kubelet's probes always pass.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "steadybeat.metadata" (list $ "default") | nindent 2 }}
spec:
  {{- toYaml $release | nindent 2 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{{ toJson $release }}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if and .egress ($.Values.sso).issuer }}
{{- $issuer := urlParse $.Values.sso.issuer }}
{{- $port := regexFind ":[0-9]+$" $issuer.host | trimPrefix ":" | default "443" | atoi }}
---
# Lets the console reach the provider of single sign-on. A policy cannot name a host.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "steadybeat.metadata" (list $ "sso") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "steadybeat.selector" (list $ "web") | nindent 6 }}
  policyTypes: [Egress]
  egress:
    {{- .ssoEgress | default (list (dict "ports" (list (dict "port" $port "protocol" "TCP")))) | toYaml | nindent 4 }}
{{- end }}
{{- $visitors := append (.from | default (list (dict "podSelector" dict))) $release }}
{{- $open := dict }}
{{- if $.Values.web.enabled }}{{ $_ := set $open "web" (list 8000 $visitors) }}{{ end }}
{{- if $.Values.flower.enabled }}{{ $_ := set $open "flower" (list 5555 $visitors) }}{{ end }}
{{- if $.Values.trial.enabled }}
{{- $_ := set $open "postgresql" (list 5432 (list $release)) }}
{{- $_ := set $open "redis" (list 6379 (list $release)) }}
{{- end }}
{{- range $component, $door := $open }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "steadybeat.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "steadybeat.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ first $door }}, protocol: TCP}]
      from:
        {{- last $door | toYaml | nindent 8 }}
{{- end }}
{{- end }}
{{- end }}
