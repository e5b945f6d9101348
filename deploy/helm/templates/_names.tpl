{{/* Short enough for "-follower" and the suffix that Kubernetes gives a StatefulSet's revisions. */}}
{{- define "embedserve.name" -}}
{{- $name := printf "%s-embedserve" .Release.Name -}}
{{- if contains "embedserve" .Release.Name }}{{ $name = .Release.Name }}{{ end -}}
{{- if gt (len $name) 43 }}{{ fail (printf "the name %s is longer than 43 characters" $name) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* What follows a pod's name in its DNS name. */}}
{{- define "embedserve.domain" -}}
{{ include "embedserve.name" . }}-pods.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "embedserve.tokenSecret" -}}
{{ .Values.tokenSecret | default (include "embedserve.name" .) }}
{{- end }}

{{- define "embedserve.selector" -}}
app.kubernetes.io/name: embedserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "embedserve.labels" -}}
{{ include "embedserve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "embedserve.servers" -}}
{{- $count := int (.Values.servers.count | default (empty .Values.etcd.endpoints | ternary 1 3)) -}}
{{- if not .Values.etcd.endpoints -}}
  {{- if or (gt $count 1) .Values.followers.count -}}
    {{- fail "several servers, or followers, need etcd.endpoints" -}}
  {{- end -}}
{{- else if lt $count (int .Values.cluster.replicas) -}}
  {{- fail "servers.count must be at least cluster.replicas" -}}
{{- end -}}
{{- $count -}}
{{- end }}
