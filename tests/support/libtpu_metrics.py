"""libtpu's metrics service: a real gRPC server with the messages of Google's `tpu-info`."""

import contextlib
import types
from concurrent.futures import ThreadPoolExecutor

import grpc
from tpu_info.proto import tpu_metric_service_pb2 as messages
from tpu_info.proto import tpu_metric_service_pb2_grpc as service

GIB = 2**30


@contextlib.contextmanager
def metrics_server(duty_cycles):
    """Gives its `port`, and its `values` by metric, which a test may change."""
    values = {
        "tensorcore.dutycycle.percent": duty_cycles,
        "hbm.memory.usage.bytes": [6 * GIB] * len(duty_cycles),
        "hbm.memory.total.bytes": [16 * GIB] * len(duty_cycles),
    }

    class Servicer(service.RuntimeMetricServiceServicer):
        def GetRuntimeMetric(self, request, context):
            name = request.metric_name.removeprefix("tpu.runtime.")
            if name not in values:
                context.abort(grpc.StatusCode.NOT_FOUND, "no such metric")
            response = messages.MetricResponse()
            response.metric.name = request.metric_name
            for device, value in enumerate(values[name]):
                metric = response.metric.metrics.add()
                metric.attribute.key, metric.attribute.value.int_attr = "device-id", device
                metric.timestamp.GetCurrentTime()
                setattr(metric.gauge, "as_double" if isinstance(value, float) else "as_int", value)
            return response

    server = grpc.server(ThreadPoolExecutor(3))
    service.add_RuntimeMetricServiceServicer_to_server(Servicer(), server)
    port = server.add_secure_port("127.0.0.1:0", grpc.local_server_credentials())
    server.start()
    try:
        yield types.SimpleNamespace(port=str(port), values=values)
    finally:
        server.stop(0).wait()
