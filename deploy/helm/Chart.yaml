apiVersion: v2
name: embedserve
description: Embedding tables over gRPC, on one server or a cluster
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
