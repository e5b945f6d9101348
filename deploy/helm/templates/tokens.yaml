{{- if not .Values.tokenSecret }}
{{- $name := include "embedserve.name" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "embedserve.labels" . | nindent 4 }}
data:
  {{- range list "TOKEN" "WRITE_TOKENS" "READ_TOKENS" "METRICS_PASSWORD" }}
  EMBEDSERVE_{{ . }}: {{ get $kept (print "EMBEDSERVE_" .) | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
