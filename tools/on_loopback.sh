#!/bin/sh
# Runs a command in a network namespace that has only the loopback interface. It needs root.
exec unshare --net sh -c 'ip link set lo up && exec "$@"' -- "$@"
