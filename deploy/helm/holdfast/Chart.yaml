apiVersion: v2
name: holdfast
description: Durable, replicated queues over NATS
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
