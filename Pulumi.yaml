name: "tpustack"
runtime:
  name: python
  options:
    toolchain: pip  # use tpustack's Python, also beside a uv.lock or a poetry.lock
main: __main__.py
description: Experiments on Cloud TPUs, one stack file each
config:
  pulumi:disable-default-providers: [gcp]
plugins:
  providers:
    # The stand-in for Google Cloud. Only a `target: local` stack asks for this version; `tpustack env` writes it.
    - name: gcp
      version: 0.0.1-local
      path: .tpustack/plugin
