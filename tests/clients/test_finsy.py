import asyncio

import pytest

fy = pytest.importorskip("finsy")


async def exercise(address, compiled):
    options = fy.SwitchOptions(p4info=compiled / "homa.p4info.txtpb", p4blob=compiled / "homa.json", device_id=1)
    async with fy.Switch("s1", address, options) as switch:
        cutoff = fy.P4TableEntry(
            "cutoffs", match=fy.Match(bank=0, length=(1, 200)), action=fy.Action("set_level", level=7), priority=1
        )
        route = fy.P4TableEntry(
            "ipv6_routes", match=fy.Match(dst="fd00::/64"), action=fy.Action("route", port=3, src_mac=1, dst_mac=2)
        )
        await switch.insert([cutoff, route, fy.P4MulticastGroupEntry(1, replicas=[1, 2])])
        assert [entry async for entry in switch.read(fy.P4TableEntry("cutoffs"))] == [cutoff]
        with pytest.raises(fy.P4ClientError, match="ALREADY_EXISTS"):
            await switch.insert([route])

        await switch.modify([fy.P4CounterEntry("queue_traffic", index=9, data=fy.P4CounterData(packet_count=3))])
        cells = [cell async for cell in switch.read(fy.P4CounterEntry("queue_traffic"))]
        assert len(cells) == 4096
        assert [(cell.index, cell.packet_count) for cell in cells if cell.packet_count] == [(9, 3)]

        assert len([entry async for entry in switch.read(fy.P4TableEntry())]) == 2
        await switch.delete_all()
        assert [entry async for entry in switch.read(fy.P4TableEntry())] == []


def test_finsy_loads_writes_and_reads(address, compiled):
    asyncio.run(asyncio.wait_for(exercise(address, compiled), 60))
