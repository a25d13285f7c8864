#include "distributed/cluster.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "distributed/cluster_hello.h"
#include "sailfin/error.h"

namespace sailfin {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr auto kSilence = 500ms;
constexpr auto kPatience = 10s;

/// A blocking socket on loopback, to play a stranger or a node that misbehaves.
class RawSocket {
 public:
  explicit RawSocket(int descriptor = socket(AF_INET, SOCK_STREAM, 0)) : descriptor_(descriptor) {
    const timeval timeout{.tv_sec = kPatience.count()};
    setsockopt(descriptor_, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
  }
  ~RawSocket() { close(descriptor_); }
  RawSocket(const RawSocket&) = delete;

  int listen_anywhere() {
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof(address);
    EXPECT_EQ(bind(descriptor_, reinterpret_cast<sockaddr*>(&address), size), 0);
    EXPECT_EQ(listen(descriptor_, 1), 0);
    getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
  }

  RawSocket accept_one() const { return RawSocket(accept(descriptor_, nullptr, nullptr)); }

  void call(int port) const {
    sockaddr_in address = loopback(port);
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (connect(descriptor_, reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      std::this_thread::sleep_for(5ms);
    }
  }

  void write(const std::string& bytes) const {
    EXPECT_EQ(::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
  }

  /// Whether the peer closes without having sent anything.
  bool is_dropped() const {
    char byte = 0;
    const ssize_t received = recv(descriptor_, &byte, 1, 0);
    return received == 0 || (received < 0 && errno == ECONNRESET);
  }

 private:
  static sockaddr_in loopback(int port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }

  int descriptor_;
};

std::string header(char kind, std::uint64_t bytes) {
  return std::string{'\xd3', 'F', 'I', 'N', kind, 0, 0, 0} +
         std::string(reinterpret_cast<const char*>(&bytes), sizeof(bytes));
}

std::string hello_frame(const std::string& hello) { return header(1, hello.size()) + hello; }

/// Joins in the background, and records what its handlers are told.
class Node {
 public:
  explicit Node(const ClusterOptions& options)
      : joined_(std::async(std::launch::async, [this, options] { join(options); })) {}
  ~Node() { leave(); }

  /// Empty if it has joined.
  std::string refusal() {
    joined_.wait();
    return refusal_;
  }

  Cluster* operator->() {
    if (!refusal().empty()) throw Error(refusal_);
    return cluster_.get();
  }

  void leave() {
    joined_.wait();
    cluster_.reset();
  }

  /// Waits for `count` of them.
  std::vector<std::string> events(std::size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kPatience, [&] { return events_.size() >= count; });
    return events_;
  }

 private:
  void join(const ClusterOptions& options) {
    const ClusterHandlers handlers{
        .on_message =
            [this](int node, const std::string& message) {
              if (message == "poison") throw Error("bad message");
              record(std::to_string(node) + ": " + message);
            },
        .on_failure = [this](const std::string& reason) { record(reason); },
        .on_dismissal = [this] { record("dismissed"); }};
    try {
      cluster_ = std::make_unique<Cluster>(options, handlers);
    } catch (const Error& error) {
      refusal_ = error.what();
    }
  }

  void record(std::string event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> events_;
  std::string refusal_;
  std::unique_ptr<Cluster> cluster_;
  std::future<void> joined_;
};

class ClusterTest : public testing::Test {
 protected:
  ClusterOptions options(int node, int nodes = 2) const {
    return {.nodes = nodes,
            .node = node,
            .leader_address = address,
            .leader_port = port,
            .fingerprint = {{"the version", "1.0"}, {"--dtype", "float32"}},
            .secret = secret,
            .start_patience = patience,
            .silence_limit = silence};
  }

  std::string address = "127.0.0.1";
  std::string secret;
  int port = RawSocket().listen_anywhere();
  std::chrono::milliseconds patience = kPatience;
  std::chrono::milliseconds silence = kPatience;
};

TEST_F(ClusterTest, MessagesArriveInOrderAndBeforeTheDismissal) {
  Node leader(options(0, 3)), first(options(1, 3)), second(options(2, 3));
  second->send(0, "up");
  EXPECT_THAT(leader.events(1), ElementsAre("2: up"));

  std::string large(40 << 20, 0);
  for (std::size_t i = 0; i < large.size(); i += 97) large[i] = static_cast<char>(i);
  leader->send(1, large);
  leader->send(1, "");
  leader.leave();
  EXPECT_TRUE(first.events(3) == (std::vector<std::string>{"0: " + large, "0: ", "dismissed"}));
  EXPECT_THAT(second.events(1), ElementsAre("dismissed"));
  EXPECT_THAT(leader.events(1), ElementsAre("2: up"));
}

TEST_F(ClusterTest, OnlyNodesThatKnowTheSecretJoin) {
  secret = "right";
  Node leader(options(0));
  for (const auto& [own, words] : {std::pair("", "came with none"), {"wrong", "with another"}}) {
    ClusterOptions stranger = options(1);
    stranger.secret = own;
    // With the secret, this would end the leader's wait too.
    stranger.fingerprint.clear();
    EXPECT_THAT(Node(stranger).refusal(),
                AllOf(HasSubstr(words), testing::Not(HasSubstr("float32"))));
  }
  Node follower(options(1));
  follower->send(0, "in");
  EXPECT_THAT(leader.events(1), ElementsAre("1: in"));
}

TEST_F(ClusterTest, ANodeWithASecretJoinsNoLeaderWithout) {
  Node leader(options(0));
  secret = "right";
  EXPECT_THAT(Node(options(1)).refusal(), HasSubstr("node 0 has none"));
  EXPECT_THAT(leader.refusal(), HasSubstr("node 0 has none"));

  // The frames that start a cluster, and that prove the secret.
  for (const char kind : {char{3}, char{8}}) {
    RawSocket listener;
    port = listener.listen_anywhere();
    Node follower(options(1));
    const RawSocket mock = listener.accept_one();
    mock.write(header(kind, 0));
    EXPECT_THAT(follower.refusal(), HasSubstr("does not know the secret"));
  }
}

TEST_F(ClusterTest, FollowersCannotSendToEachOther) {
  Node leader(options(0, 3)), first(options(1, 3)), second(options(2, 3));
  EXPECT_THROW(first->send(2, "across"), Error);
  EXPECT_THROW(leader->send(3, "beyond"), Error);
}

TEST_F(ClusterTest, AFollowerWaitsForTheLeader) {
  Node follower(options(1));
  std::this_thread::sleep_for(250ms);
  Node leader(options(0));
  EXPECT_EQ(follower->own_address(), "127.0.0.1");
  EXPECT_EQ(leader->own_address(), "127.0.0.1");
}

TEST_F(ClusterTest, TheLeaderMayBeNamed) {
  address = "localhost";
  Node leader(options(0)), follower(options(1));
  EXPECT_EQ(follower->own_address(), "127.0.0.1");
}

TEST_F(ClusterTest, WorksOverIpv6) {
  const int probe = socket(AF_INET6, SOCK_STREAM, 0);
  const RawSocket owner(probe);
  sockaddr_in6 loopback{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  if (bind(probe, reinterpret_cast<sockaddr*>(&loopback), sizeof(loopback)) != 0) {
    GTEST_SKIP() << "This machine has no IPv6 loopback";
  }
  address = "[::1]";
  Node leader(options(0)), follower(options(1));
  EXPECT_EQ(leader->own_address(), "::1");
  EXPECT_EQ(follower->own_address(), "::1");
}

TEST_F(ClusterTest, EveryNodeSeesTheStore) {
  Node leader(options(0, 3)), first(options(1, 3)), second(options(2, 3));
  auto early = std::async(std::launch::async, [&] { return second->get("id"); });
  const std::string binary("\0\xff:7", 4);
  first->set("id", binary);
  leader->set("empty", "");
  EXPECT_EQ(early.get(), binary);
  EXPECT_EQ(leader->get("id"), binary);
  EXPECT_EQ(first->get("id"), binary);
  EXPECT_EQ(first->get("empty"), "");
}

TEST_F(ClusterTest, AFailureReachesEveryNodeOnceAndEndsWaits) {
  Node leader(options(0, 3)), first(options(1, 3)), second(options(2, 3));
  first->fail("out of memory");
  first->fail("and more");
  for (Node* node : {&leader, &first, &second}) {
    EXPECT_THAT([&] { (*node)->get("never"); }, ThrowsMessage<Error>(HasSubstr("out of memory")));
  }
  leader->send(2, "too late");
  for (Node* node : {&leader, &first, &second}) {
    node->leave();
    EXPECT_THAT(node->events(1), ElementsAre("node 1 failed: out of memory"));
  }
}

TEST_F(ClusterTest, AHandlerThatThrowsFailsTheCluster) {
  Node leader(options(0)), follower(options(1));
  leader->send(1, "poison");
  EXPECT_THAT(leader.events(1), ElementsAre("node 1 failed: bad message"));
}

TEST_F(ClusterTest, AFollowerThatLeavesHasFailed) {
  Node leader(options(0, 3)), first(options(1, 3)), second(options(2, 3));
  second.leave();
  EXPECT_THAT(leader.events(1), ElementsAre("node 2 has left"));
  EXPECT_THAT(first.events(1), ElementsAre("node 2 has left"));
  EXPECT_THAT(second.events(0), IsEmpty());
}

TEST_F(ClusterTest, HeartbeatsKeepIdleNodesTogether) {
  silence = kSilence;
  Node leader(options(0, 3)), first(options(1, 3));
  std::this_thread::sleep_for(kSilence * 3 / 2);
  Node second(options(2, 3));
  std::this_thread::sleep_for(kSilence * 3 / 2);
  first->send(0, "still here");
  EXPECT_THAT(leader.events(1), ElementsAre("1: still here"));
}

TEST_F(ClusterTest, ASilentNodeHasFailed) {
  silence = kSilence;
  Node leader(options(0, 3)), first(options(1, 3));
  const RawSocket second;
  second.call(port);
  second.write(hello_frame(Hello::of(options(2, 3)).pack()));
  EXPECT_THAT(first.events(1), ElementsAre("node 2 was lost: it has been silent for 0.5 s"));
  EXPECT_EQ(leader.events(1), first.events(1));
}

TEST_F(ClusterTest, ANodeThatDiesHasFailed) {
  Node leader(options(0));
  {
    const RawSocket follower;
    follower.call(port);
    follower.write(hello_frame(Hello::of(options(1)).pack()));
    ASSERT_EQ(leader.refusal(), "");
  }
  EXPECT_THAT(leader.events(1), ElementsAre(HasSubstr("node 1 was lost")));
}

TEST_F(ClusterTest, AnOversizedFrameIsAFailure) {
  Node leader(options(0));
  const RawSocket follower;
  follower.call(port);
  follower.write(hello_frame(Hello::of(options(1)).pack()) + header(4, std::uint64_t{1} << 40));
  EXPECT_THAT(leader.events(1), ElementsAre(HasSubstr("protocol")));
}

TEST_F(ClusterTest, StrangersAreDropped) {
  silence = kSilence;
  Node leader(options(0));
  RawSocket().call(port);
  for (const std::string& bytes :
       {std::string("GET /health HTTP/1.1\r\n\r\n"), std::string(), header(1, 2 << 20),
        header(0, 0), hello_frame("99:short"), hello_frame("1:a1:b")}) {
    const RawSocket stranger;
    stranger.call(port);
    stranger.write(bytes);
    EXPECT_TRUE(stranger.is_dropped()) << bytes;
  }
  const RawSocket lingering;
  lingering.call(port);
  Node follower(options(1));
  follower->send(0, "in");
  EXPECT_THAT(leader.events(1), ElementsAre("1: in"));
}

TEST_F(ClusterTest, ADifferentFingerprintIsRefusedEvenToALateNode) {
  ClusterOptions odd = options(1, 3);
  odd.fingerprint = {{"the version", "1.1"}, {"--dtype", "float32"}, {"--seed", "3"}};
  Node leader(options(0, 3)), first(odd);
  EXPECT_THAT(first.refusal(), HasSubstr("differ: the version is 1.0 on node 0, but 1.1 on node 1; "
                                         "--seed is not set on node 0, but 3 on node 1"));
  Node second(options(2, 3));
  EXPECT_EQ(second.refusal(), first.refusal());
  EXPECT_EQ(leader.refusal(), first.refusal());
  EXPECT_THAT(leader.events(0), IsEmpty());
}

TEST_F(ClusterTest, ADifferentCountIsRefused) {
  Node leader(options(0)), follower(options(2, 3));
  EXPECT_THAT((std::vector{leader.refusal(), follower.refusal()}),
              Each(HasSubstr("--nnodes is 2 on node 0, but 3 on node 2")));
}

TEST_F(ClusterTest, ANumberGivenTwiceIsRefused) {
  Node leader(options(0, 3)), first(options(1, 3)), twin(options(1, 3));
  EXPECT_THAT((std::vector{leader.refusal(), first.refusal(), twin.refusal()}),
              Each(HasSubstr("--node-rank 1 is not free")));
}

TEST_F(ClusterTest, ANodeTooManyDoesNotHarmARunningCluster) {
  Node leader(options(0)), follower(options(1));
  ASSERT_EQ(leader.refusal(), "");
  EXPECT_THAT(Node(options(1)).refusal(), HasSubstr("--node-rank 1 is not free"));
  EXPECT_THAT(Node(options(0)).refusal(), AllOf(HasSubstr("in use"), HasSubstr("--master-port")));
  follower->send(0, "unharmed");
  EXPECT_THAT(leader.events(1), ElementsAre("1: unharmed"));
}

TEST_F(ClusterTest, WrongOptionsNameTheirFlag) {
  EXPECT_THAT(Node(options(2)).refusal(), HasSubstr("--node-rank must be from 0 to 1"));
  port = 65536;
  EXPECT_THAT(Node(options(1)).refusal(), HasSubstr("--master-port must be"));
  address = "";
  EXPECT_THAT(Node(options(0)).refusal(), HasSubstr("needs --master-addr"));
}

TEST_F(ClusterTest, PatienceEnds) {
  patience = kSilence;
  EXPECT_THAT(Node(options(1)).refusal(), AllOf(HasSubstr("refused"), HasSubstr("--master-addr")));
  Node leader(options(0, 3)), first(options(1, 3));
  EXPECT_THAT((std::vector{leader.refusal(), first.refusal()}),
              Each(HasSubstr("no node with --node-rank 2 joined within 0.5 s")));
}

TEST_F(ClusterTest, AnotherKindOfServerIsReportedAtOnce) {
  RawSocket server;
  port = server.listen_anywhere();
  Node follower(options(1));
  const RawSocket connection = server.accept_one();
  connection.write("HTTP/1.1 400 Bad Request\r\n\r\n");
  EXPECT_THAT(follower.refusal(), AllOf(HasSubstr("protocol"), HasSubstr("--master-port")));
}

}  // namespace
}  // namespace sailfin
