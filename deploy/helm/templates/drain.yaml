{{- $name := include "embedserve.name" . }}
{{- $now := lookup "apps/v1" "StatefulSet" .Release.Namespace $name | dig "spec" "replicas" 0 | int }}
{{- $wanted := include "embedserve.servers" . | int }}
{{- if lt $wanted $now }}
# Empties the servers that this upgrade removes. If it fails, so does the upgrade, and they stay.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-drain
  labels: {{- include "embedserve.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 4
  template:
    spec:
      {{- include "embedserve.pod" . | nindent 6 }}
      restartPolicy: Never
      nodeSelector: {{ toJson .Values.servers.nodeSelector }}
      tolerations: {{ toJson .Values.servers.tolerations }}
      {{- with .Values.tls.secret }}
      volumes:
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
      {{- end }}
      containers:
        - name: drain
          {{- include "embedserve.container" . | nindent 10 }}
          {{- $domain := include "embedserve.domain" . }}
          command:
            - sh
            - -ec
            - |
              {{- range untilStep $wanted $now 1 }}
              embedctl --server={{ $name }}-0.{{ $domain }}:50051 {{ include "embedserve.tlsFlags" $ }} drain {{ $name }}-{{ . }}.{{ $domain }}:50051
              {{- end }}
          resources:
            requests: {cpu: 10m}
            limits: {memory: 256Mi}
          {{- if .Values.tls.secret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/embedserve/tls}
          {{- end }}
{{- end }}
