{{- $name := include "embedserve.name" . -}}
{{- $count := include "embedserve.servers" . -}}
{{ include "embedserve.group" (dict "root" . "name" $name "role" "server" "count" $count "values" .Values.servers) }}
{{- with .Values.followers.count }}
---
{{ include "embedserve.group" (dict "root" $ "name" (print $name "-follower") "role" "follower" "count" (int .) "values" $.Values.followers) }}
{{- end }}
---
# Gives each pod its DNS name.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  labels: {{- include "embedserve.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # The others must reach a server before it is ready, and while it hands its cells over.
  publishNotReadyAddresses: true
  selector: {{- include "embedserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
