#!/usr/bin/env bash
# Makes one lock for each framework from common.in, then the lock of the test environment.
# Pins that still fit are kept; pass --upgrade to move them all.
set -euo pipefail
cd "$(dirname "$0")"
root=../..

compile() {
  "$root/.venv/bin/uv" pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate "$@"
}

# The agent adds jax[tpu] or jax[cuda12] at the version pinned here: the newest that runs on Python 3.11.
echo "jax==0.10.*" | compile common.in - -o jax.txt "$@"

# The agent adds tensorflow, tensorflow-cpu or tensorflow-tpu at the stack's exact version.
for version in 2.16 2.17 2.18 2.19; do
  # TensorFlow before 2.18 needs NumPy 1, under which Keras 3.16 cannot save a model and recent pyarrow does not load.
  case $version in 2.16 | 2.17) limits=("keras<3.16" "pyarrow<22") ;; *) limits=(keras) ;; esac
  printf '%s\n' "tensorflow==$version.*" "${limits[@]}" |
    compile common.in - --no-emit-package tensorflow -o "tensorflow-$version.txt" "$@"
done

# Starting from a copy of the JAX lock keeps its versions wherever TensorFlow and transformers allow.
cp jax.txt "$root/requirements/jobs.txt"
# tensorflow-cpu asks for a Windows package that was never published. The Makefile installs torch.
printf '%s; sys_platform == "never"\n' tensorflow-intel torch |
  compile "$root/requirements/jobs.in" --overrides - -o "$root/requirements/jobs.txt"
