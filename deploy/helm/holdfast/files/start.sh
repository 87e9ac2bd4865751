#!/bin/sh
# Runs a node, and sends it SIGHUP whenever Kubernetes has changed a file beside this script.
folder=$(dirname "$0")
contents() { cat "$folder"/* | cksum; }

seen=$(contents)
while sleep "$1" && kill -0 $$ 2>/dev/null; do
  now=$(contents)
  [ "$now" = "$seen" ] || kill -HUP $$
  seen=$now
done &

exec holdfast node --config "$folder/holdfast.yaml"
