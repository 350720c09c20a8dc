"""What the P4Runtime specification asks of the RPCs themselves, with the bare gRPC stubs."""

import queue
from pathlib import Path

import pytest

grpc = pytest.importorskip("grpc")
p4 = pytest.importorskip("p4.v1.p4runtime_pb2")
stubs = pytest.importorskip("p4.v1.p4runtime_pb2_grpc")
status_pb2 = pytest.importorskip("google.rpc.status_pb2")

PROGRAMS = Path(__file__).parents[2] / "bmv2-tests" / "programs"
Action = p4.SetForwardingPipelineConfigRequest.Action
Code = grpc.StatusCode


class Controller:
    def __init__(self, channel):
        self.stub, self.outgoing = stubs.P4RuntimeStub(channel), queue.Queue()
        self.incoming = self.stub.StreamChannel(iter(self.outgoing.get, None), timeout=30)
        self.ids = {"device_id": 1, "election_id": {"low": 1}}
        assert self.exchange(arbitration=self.ids).arbitration.status.code == 0
        self.configure(Action.VERIFY_AND_COMMIT, cookie=1)

    def exchange(self, **message):
        self.outgoing.put(p4.StreamMessageRequest(**message))
        return next(self.incoming)

    def configure(self, action, cookie=None, without_tables=False):
        request = p4.SetForwardingPipelineConfigRequest(action=action, **self.ids)
        if cookie:
            request.config.p4info.ParseFromString((PROGRAMS / "control.p4info.bin").read_bytes())
            request.config.p4_device_config = (PROGRAMS / "control.json").read_bytes()
            request.config.cookie.cookie = cookie
            self.p4info = request.config.p4info
        if without_tables:
            request.config.p4info.ClearField("tables")
        self.stub.SetForwardingPipelineConfig(request)

    def cookie(self):
        return self.stub.GetForwardingPipelineConfig(
            p4.GetForwardingPipelineConfigRequest(device_id=1)
        ).config.cookie.cookie

    def id_of(self, kind, name):
        return next(each.preamble.id for each in getattr(self.p4info, kind) if each.preamble.name == name)

    def insert_flow(self, key):
        entry = p4.TableEntry(table_id=self.id_of("tables", "flows"), match=[{"field_id": 1, "exact": {"value": key}}])
        entry.action.action.action_id = self.id_of("actions", "NoAction")
        self.stub.Write(p4.WriteRequest(updates=[{"type": "INSERT", "entity": {"table_entry": entry}}], **self.ids))

    def read(self, *table_ids):
        entities = [{"table_entry": {"table_id": table}} for table in table_ids]
        return self.stub.Read(p4.ReadRequest(device_id=1, entities=entities))

    def flows(self):
        replies = self.read(self.id_of("tables", "flows"))
        return [entity.table_entry.match[0].exact.value for reply in replies for entity in reply.entities]


@pytest.fixture
def controller(address):
    with grpc.insecure_channel(address) as channel:
        made = Controller(channel)
        yield made
        made.outgoing.put(None)


def code_of(call, *arguments, **keywords):
    with pytest.raises(grpc.RpcError) as failure:
        call(*arguments, **keywords)
    return failure.value.code()


def test_a_read_that_finds_nothing_still_sends_a_response(controller):
    assert [len(reply.entities) for reply in controller.read(controller.id_of("tables", "flows"))] == [0]


def test_a_read_goes_on_after_an_error_and_reports_each_query(controller):
    controller.insert_flow(b"a")
    flows = controller.id_of("tables", "flows")
    replies = controller.read(flows, 0x02FFFFFF, flows)
    assert len(next(replies).entities) == 2
    assert code_of(next, replies) == Code.UNKNOWN
    status = status_pb2.Status.FromString(dict(replies.trailing_metadata())["grpc-status-details-bin"])
    assert [p4.Error.FromString(detail.value).canonical_code for detail in status.details] == [0, 5, 0]


def test_a_wrong_message_draws_an_error_and_the_stream_goes_on(controller):
    error = controller.exchange(digest_ack={"digest_id": 5, "list_id": 6}).error
    assert (error.canonical_code, error.digest_list_ack.digest_list_ack.list_id) == (5, 6)
    error = controller.exchange(other={"type_url": "unknown"}).error
    assert (error.canonical_code, error.other.other.type_url) == (12, "unknown")
    controller.insert_flow(b"a")


def test_a_saved_pipeline_takes_writes_and_runs_from_its_commit(controller):
    assert code_of(controller.configure, Action.COMMIT) == Code.NOT_FOUND
    controller.insert_flow(b"a")
    controller.configure(Action.VERIFY_AND_SAVE, cookie=2)
    controller.insert_flow(b"b")
    assert code_of(controller.configure, Action.COMMIT, cookie=3) == Code.INVALID_ARGUMENT
    assert controller.cookie() == 1
    controller.configure(Action.COMMIT)
    assert (controller.cookie(), controller.flows()) == (2, [b"b"])


def test_reconciling_keeps_the_entries_or_changes_nothing(controller):
    controller.insert_flow(b"a")
    refusal = code_of(controller.configure, Action.RECONCILE_AND_COMMIT, cookie=2, without_tables=True)
    assert (refusal, controller.cookie()) == (Code.INVALID_ARGUMENT, 1)
    controller.configure(Action.RECONCILE_AND_COMMIT, cookie=3)
    assert (controller.cookie(), controller.flows()) == (3, [b"a"])
