"""What `tpustack retry` refuses before it rents a machine."""


def test_previous_is_refused_where_there_is_only_one_snapshot(deployed):
    deployed.submit(run='echo bad > "$MODEL_DIR/ckpt"; exit 1').ends("failed")
    assert "has no snapshot before the last" in deployed.cli("retry", "--previous", status=2).err
    assert (deployed.status.state, deployed.status.attempts) == ("failed", 1)
