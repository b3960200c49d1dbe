apiVersion: v2
name: hooks
description: Weighted hooks of every event. Each container tells a recorder when it starts and ends.
version: 1.0.0
