// experiments/dctcp-dumbbell.yaml in ns-3. Prints the goodput and the mean queue, as JSON.

#include <iostream>

#include "ns3/applications-module.h"
#include "ns3/core-module.h"
#include "ns3/internet-module.h"
#include "ns3/point-to-point-module.h"
#include "ns3/traffic-control-module.h"

using namespace ns3;

// ns-3 frames a packet with 2 bytes, where Ethernet takes 14 in the buffer and 38 on the wire.
constexpr double FRAME = 1514, RATE_SCALE = 1502.0 / 1538.0;

static double packetSeconds, lastChange, queued, window, received, finished;

static void QueueChanged(uint32_t, uint32_t packets) {
    double now = std::min(Simulator::Now().GetSeconds(), window);
    packetSeconds += queued * (now - lastChange);
    lastChange = now;
    queued = packets;
}

static void Received(Ptr<const Packet> packet, const Address&) {
    received += packet->GetSize();
    finished = Simulator::Now().GetSeconds();
}

int main(int argc, char** argv) {
    uint32_t senders = 2, bytes = 0;
    double rate = 0, delay = 0, buffer = 0, threshold = 0;
    CommandLine command;
    command.AddValue("senders", "how many flows", senders);
    command.AddValue("bytes", "of each flow", bytes);
    command.AddValue("rate", "of every link, in bit/s", rate);
    command.AddValue("delay", "of the three switches and a host together, in seconds", delay);
    command.AddValue("buffer", "in bytes", buffer);
    command.AddValue("threshold", "in bytes", threshold);
    command.AddValue("window", "seconds over which the queue is averaged", window);
    command.Parse(argc, argv);

    Config::SetDefault("ns3::TcpL4Protocol::SocketType", StringValue("ns3::TcpDctcp"));
    Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(1448));
    Config::SetDefault("ns3::TcpSocket::DelAckCount", UintegerValue(1));
    Config::SetDefault("ns3::TcpSocket::SndBufSize", UintegerValue(1 << 22));
    Config::SetDefault("ns3::TcpSocket::RcvBufSize", UintegerValue(1 << 22));
    // With the whole weight on the latest sample and both thresholds alike, RED is DCTCP's step.
    TrafficControlHelper step;
    step.SetRootQueueDisc("ns3::RedQueueDisc", "UseEcn", BooleanValue(true), "UseHardDrop", BooleanValue(false),
                          "QW", DoubleValue(1), "Gentle", BooleanValue(false),
                          "MinTh", DoubleValue(threshold / FRAME), "MaxTh", DoubleValue(threshold / FRAME),
                          "MaxSize", QueueSizeValue(QueueSize(PACKETS, buffer / FRAME)));

    NodeContainer hosts(senders), path(4);
    InternetStackHelper().InstallAll();
    PointToPointHelper cable;
    cable.SetDeviceAttribute("DataRate", DataRateValue(DataRate(rate * RATE_SCALE)));
    // An ACK is 36 bytes shorter than on Ethernet. Half of that time each way keeps the round trip the same.
    cable.SetChannelAttribute("Delay", TimeValue(Seconds(delay / 4 + 18 * 8 / rate)));
    cable.SetQueue("ns3::DropTailQueue", "MaxSize", StringValue("1p"));
    Ipv4AddressHelper addresses("10.0.0.0", "255.255.255.0");
    auto join = [&](Ptr<Node> near, Ptr<Node> far, bool isBottleneck) {
        NetDeviceContainer ends = cable.Install(near, far);
        if (isBottleneck) {
            step.Install(ends.Get(0)).Get(0)->TraceConnectWithoutContext("PacketsInQueue", MakeCallback(QueueChanged));
        }
        addresses.NewNetwork();
        return addresses.Assign(ends).GetAddress(1);
    };
    for (uint32_t host = 0; host < senders; host++) {
        join(hosts.Get(host), path.Get(0), false);
    }
    join(path.Get(0), path.Get(1), true);
    join(path.Get(1), path.Get(2), false);
    InetSocketAddress receiver(join(path.Get(2), path.Get(3), false), 4000);
    Ipv4GlobalRoutingHelper::PopulateRoutingTables();

    PacketSinkHelper sink("ns3::TcpSocketFactory", receiver);
    sink.Install(path.Get(3)).Get(0)->TraceConnectWithoutContext("Rx", MakeCallback(Received));
    BulkSendHelper bulk("ns3::TcpSocketFactory", receiver);
    bulk.SetAttribute("MaxBytes", UintegerValue(bytes));
    bulk.SetAttribute("SendSize", UintegerValue(1448 * 16));
    bulk.Install(hosts);
    Simulator::Stop(Seconds(60));
    Simulator::Run();

    QueueChanged(0, 0);
    std::cout << "{\"goodput_bps\": " << received * 8 / finished
              << ", \"mean_buffer_bytes\": " << packetSeconds / window * FRAME << "}\n";
    Simulator::Destroy();
    return received == double(senders) * bytes ? 0 : 1;
}
