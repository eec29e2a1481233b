apiVersion: v2
name: stockade
description: A team's server for Stockade, on PostgreSQL
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
