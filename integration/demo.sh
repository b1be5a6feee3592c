#!/bin/sh
# Makes a small model, mounts it, looks inside and unmounts. $1 is the ztfs to run.
set -eu
PATH=$(cd "$(dirname "$1")" && pwd):$PATH
work=$(mktemp -d)
trap 'cd /; ztfs umount --discard "$work/model" 2>/dev/null || true; rm -rf "$work"' EXIT
cd "$work"

show() {
	printf '\n$ %s\n' "$1"
	eval "$1"
}

mkdir sample
printf '\200\077\000\100\100\100\000\277\200\276\000\000' >sample/weight.bin # 1, 2, 3, -0.5, -0.25, 0
echo '{"dtype": "bfloat16", "shape": [2, 3]}' >sample/weight.json
head -c 8 /dev/zero >sample/bias.bin
echo '{"dtype": "float32", "shape": [2]}' >sample/bias.json

show 'ztfs pack sample sample.safetensors'
show 'ztfs mount sample.safetensors model'
show 'ls -l model'
show 'cat model/weight.json'
show 'dd if=model/weight.bin status=none | od -An -tx2'
show 'dd if=model/.as/float32/weight.bin status=none | od -An -f -w12'
show 'ztfs umount model'
