// The leaf-spine of simulator.rs in ns-3, with the messages of a messages.csv.
// Prints the packets that reached hosts and the seconds that the event loop took.

#include <chrono>
#include <fstream>
#include <iostream>
#include <map>

#include "ns3/core-module.h"
#include "ns3/internet-module.h"
#include "ns3/point-to-point-module.h"
#include "ns3/traffic-control-module.h"

using namespace ns3;

constexpr uint32_t LEAVES = 4, SPINES = 2, HOSTS_PER_LEAF = 4, HOSTS = LEAVES * HOSTS_PER_LEAF, PORT = 4000;
constexpr double FRAME = 1514, BUFFER = 500e3, THRESHOLD = 30e3;
// The connections open before this, as ours start open.
static const Time START = MilliSeconds(1);

static uint64_t delivered, outstanding;

static void Delivered(Ptr<const Packet>) {
    delivered++;
}

static void Read(Ptr<Socket> socket) {
    while (Ptr<Packet> packet = socket->Recv()) {
        outstanding -= packet->GetSize();
    }
    if (outstanding == 0) {
        Simulator::Stop();
    }
}

static void Accept(Ptr<Socket> socket, const Address&) {
    socket->SetRecvCallback(MakeCallback(Read));
}

static void Send(Ptr<Socket> socket, uint32_t bytes) {
    NS_ABORT_IF(socket->Send(Create<Packet>(bytes)) != int(bytes));
}

int main(int, char** argv) {
    Config::SetDefault("ns3::TcpL4Protocol::SocketType", StringValue("ns3::TcpDctcp"));
    Config::SetDefault("ns3::TcpSocket::SegmentSize", UintegerValue(1448));
    Config::SetDefault("ns3::TcpSocket::DelAckCount", UintegerValue(1));
    Config::SetDefault("ns3::TcpSocket::SndBufSize", UintegerValue(1 << 24));
    Config::SetDefault("ns3::TcpSocket::RcvBufSize", UintegerValue(1 << 24));
    Config::SetDefault("ns3::TcpSocketBase::MinRto", TimeValue(MilliSeconds(5)));
    TrafficControlHelper step;
    step.SetRootQueueDisc("ns3::RedQueueDisc", "UseEcn", BooleanValue(true), "UseHardDrop", BooleanValue(false),
                          "QW", DoubleValue(1), "Gentle", BooleanValue(false),
                          "MinTh", DoubleValue(THRESHOLD / FRAME), "MaxTh", DoubleValue(THRESHOLD / FRAME),
                          "MaxSize", QueueSizeValue(QueueSize(PACKETS, BUFFER / FRAME)));

    NodeContainer hosts(HOSTS), leaves(LEAVES), spines(SPINES);
    InternetStackHelper stack;
    stack.SetIpv6StackInstall(false);
    // Static routes are ns-3's cheapest, and its global ones cannot keep a flow to one of several paths.
    stack.SetRoutingHelper(Ipv4StaticRoutingHelper());
    stack.InstallAll();
    PointToPointHelper cable;
    cable.SetQueue("ns3::DropTailQueue", "MaxSize", StringValue("1p"));
    Ipv4AddressHelper addresses;
    auto routes = [](Ptr<Node> node) { return Ipv4StaticRoutingHelper().GetStaticRouting(node->GetObject<Ipv4>()); };
    auto join = [&](Ptr<Node> near, Ptr<Node> far, bool isHost, uint32_t network) {
        cable.SetDeviceAttribute("DataRate", StringValue(isHost ? "10Gbps" : "20Gbps"));
        cable.SetChannelAttribute("Delay", TimeValue(NanoSeconds(isHost ? 875 : 250)));
        NetDeviceContainer ends = cable.Install(near, far);
        step.Install(ends.Get(1));
        if (isHost) {
            ends.Get(0)->TraceConnectWithoutContext("MacRx", MakeCallback(Delivered));
            TrafficControlHelper fifo;
            fifo.SetRootQueueDisc("ns3::FifoQueueDisc", "MaxSize", StringValue("10000p"));
            fifo.Install(ends.Get(0));
        } else {
            step.Install(ends.Get(0));
        }
        addresses.SetBase(Ipv4Address(network), "255.255.255.0");
        return addresses.Assign(ends);
    };
    auto networkOf = [](uint32_t host) { return 10u << 24 | host / HOSTS_PER_LEAF << 16 | host % HOSTS_PER_LEAF << 8; };
    for (uint32_t host = 0; host < HOSTS; host++) {
        auto ends = join(hosts.Get(host), leaves.Get(host / HOSTS_PER_LEAF), true, networkOf(host));
        routes(hosts.Get(host))->SetDefaultRoute(ends.GetAddress(1), 1);
        Ptr<Socket> listener = Socket::CreateSocket(hosts.Get(host), TcpSocketFactory::GetTypeId());
        listener->Bind(InetSocketAddress(Ipv4Address::GetAny(), PORT));
        listener->Listen();
        listener->SetAcceptCallback(MakeNullCallback<bool, Ptr<Socket>, const Address&>(), MakeCallback(Accept));
    }
    for (uint32_t leaf = 0; leaf < LEAVES; leaf++) {
        for (uint32_t spine = 0; spine < SPINES; spine++) {
            auto ends = join(leaves.Get(leaf), spines.Get(spine), false, 11u << 24 | leaf << 16 | spine << 8);
            routes(spines.Get(spine))->AddNetworkRouteTo(Ipv4Address(networkOf(leaf * HOSTS_PER_LEAF)), "255.255.0.0",
                                                         ends.GetAddress(0), ends.Get(1).second);
            // Each host's traffic takes one spine.
            for (uint32_t host = spine; host < HOSTS; host += SPINES) {
                if (host / HOSTS_PER_LEAF != leaf) {
                    routes(leaves.Get(leaf))->AddNetworkRouteTo(Ipv4Address(networkOf(host)), "255.255.255.0",
                                                                ends.GetAddress(1), ends.Get(0).second);
                }
            }
        }
    }

    std::map<std::pair<uint32_t, uint32_t>, Ptr<Socket>> connections;
    std::ifstream messages(argv[1]);
    for (std::string line; std::getline(messages, line);) {
        uint32_t from, to, bytes;
        double start;
        if (sscanf(line.c_str(), "dctcp,%*[^,],%*d,h%u,h%u,%u,,%lf", &from, &to, &bytes, &start) != 4) {
            continue;
        }
        Ptr<Socket>& socket = connections[{from, to}];
        if (!socket) {
            socket = Socket::CreateSocket(hosts.Get(from - 1), TcpSocketFactory::GetTypeId());
            Simulator::Schedule(MicroSeconds(1), &Socket::Connect, socket,
                                Address(InetSocketAddress(Ipv4Address(networkOf(to - 1) | 1), PORT)));
        }
        Simulator::Schedule(START + NanoSeconds(start * 1e3), Send, socket, bytes);
        outstanding += bytes;
    }
    Simulator::Stop(Seconds(10));
    auto started = std::chrono::steady_clock::now();
    Simulator::Run();
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;
    std::cout << "[" << delivered << ", " << seconds.count() << "]\n";
    Simulator::Destroy();
    return delivered > 0 && outstanding == 0 ? 0 : 1;
}
