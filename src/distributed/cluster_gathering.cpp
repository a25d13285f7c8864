#include "distributed/cluster_gathering.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/patience.h"
#include "distributed/cluster_address.h"
#include "distributed/cluster_hello.h"
#include "distributed/secret.h"

namespace sailfin {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::milliseconds kRetryDelay(100);
constexpr int kMaxPort = 65535;
// What each end signs, before the hello and the leader's nonce.
constexpr std::string_view kNodePurpose = "node";
constexpr std::string_view kLeaderPurpose = "leader";

double seconds(std::chrono::duration<double> duration) { return duration.count(); }

/// What the leader and the followers have in common.
class Party : public Gathering {
 protected:
  Party(asio::io_context& io, ClusterOptions options, Handlers handlers)
      : io_(io), options_(std::move(options)), handlers_(std::move(handlers)) {}

  virtual void on_frame(Link& link, FrameKind kind, std::string payload) = 0;
  virtual void on_loss(Link& link, const std::string& cause) = 0;

  std::shared_ptr<Link> make_link(tcp::socket socket) {
    return std::make_shared<Link>(std::move(socket), options_.silence_limit,
                                  Link::Handlers{std::bind_front(&Party::on_frame, this),
                                                 std::bind_front(&Party::on_loss, this)});
  }

  /// Replaces what the timer was set to do.
  void after(asio::steady_timer& timer, std::chrono::milliseconds delay,
             std::function<void()> action) {
    after(timer, Patience(delay), std::move(action));
  }

  void after(asio::steady_timer& timer, Patience patience, std::function<void()> action) {
    timer.expires_after(patience.nap());
    timer.async_wait(
        [this, &timer, patience, action = std::move(action)](const error_code& error) mutable {
          if (error || stopped_) return;
          if (patience.is_spent()) return action();
          after(timer, patience, std::move(action));
        });
  }

  void stop() override {
    stopped_ = true;
    deadline_.cancel();
    retry_.cancel();
  }

  void give_up(const std::string& reason) {
    if (started_) return;
    stop();
    handlers_.on_refusal(reason);
  }

  void start(Links links) {
    started_ = true;
    deadline_.cancel();
    handlers_.on_start(std::move(links));
  }

  asio::io_context& io_;
  const ClusterOptions options_;
  const Handlers handlers_;
  const Signer signer_{options_.secret};
  asio::steady_timer deadline_{io_};
  asio::steady_timer retry_{io_};
  bool started_ = false;
  bool stopped_ = false;
};

/// It goes on listening after the start, to tell a node too many why it has no place.
class Leader final : public Party {
 public:
  Leader(asio::io_context& io, const ClusterOptions& options, Handlers handlers)
      : Party(io, options, std::move(handlers)) {
    listen_as_leader(acceptor_, options_.leader_address, options_.leader_port);
    log_info("Waiting for the other nodes at {}, port {}", options_.leader_address,
             options_.leader_port);
    accept();
    after(deadline_, options_.start_patience, [this] { lose_patience(); });
  }

  void stop() override {
    Party::stop();
    acceptor_.close();
    for (const auto& [link, stranger] : std::exchange(strangers_, {})) link->close();
  }

 private:
  /// Both are empty until it has been challenged.
  struct Stranger {
    std::string hello;
    std::string nonce;
  };

  void accept() {
    acceptor_.async_accept([this](const error_code& error, tcp::socket socket) {
      if (stopped_) return;
      // Out of file descriptors, accepting again at once would spin.
      if (error) return after(retry_, kRetryDelay, [this] { accept(); });
      const std::shared_ptr<Link> link = make_link(std::move(socket));
      strangers_.emplace(link, Stranger());
      link->start();
      accept();
    });
  }

  int node_of(const Link& link) const {
    return std::ranges::find(members_, &link, [](const auto& m) { return m.second.get(); })->first;
  }

  void on_frame(Link& link, FrameKind kind, std::string payload) override {
    const auto entry = strangers_.extract(link.shared_from_this());
    if (entry.empty()) {
      if (started_) handlers_.on_frame(node_of(link), kind, std::move(payload));
      return;
    }
    const Stranger& stranger = entry.mapped();
    const bool is_challenged = !stranger.nonce.empty();
    const std::optional hello = Hello::unpack(is_challenged ? stranger.hello : payload);
    if (!hello || kind != (is_challenged ? FrameKind::kProof : FrameKind::kHello)) {
      return link.close();
    }
    if (options_.secret.empty()) return consider(link, *hello);
    if (hello->nonce.empty()) return shut_out(link, "none");
    if (!is_challenged) return challenge(link, std::move(payload));
    if (!signer_.has_signed({kNodePurpose, stranger.hello, stranger.nonce}, payload)) {
      return shut_out(link, "another");
    }
    link.send(FrameKind::kProof, signer_.sign({kLeaderPurpose, stranger.hello, stranger.nonce}));
    consider(link, *hello);
  }

  void challenge(Link& link, std::string hello) {
    const std::string nonce = random_token();
    strangers_[link.shared_from_this()] = {std::move(hello), nonce};
    link.send(FrameKind::kChallenge, nonce);
  }

  /// Without the secret, nobody learns the settings or keeps the others from starting.
  static void shut_out(Link& link, std::string_view which) {
    const std::string reason =
        fmt::format("node 0 has a secret, and a node came with {}; give all the same, in {}", which,
                    kSecretSources);
    turn_away(link, reason);
    log_warning("Turned a node away: {}", reason);
  }

  void consider(Link& link, const Hello& hello) {
    ++arrivals_;
    const std::string objection = refusal_.empty() ? objection_to(hello) : refusal_;
    if (objection.empty()) return admit(link, hello.node);
    turn_away(link, objection);
    if (started_) return log_warning("Turned a node away: {}", objection);
    refuse_all(objection);
  }

  void on_loss(Link& link, const std::string& cause) override {
    if (strangers_.erase(link.shared_from_this()) > 0) return;
    if (started_) return handlers_.on_loss(node_of(link), cause);
    refuse_all(fmt::format("node {} was lost before the start: {}", node_of(link), cause));
  }

  std::string objection_to(const Hello& hello) const {
    if (options_.secret.empty() && !hello.nonce.empty()) {
      return fmt::format("node {} has a secret, and node 0 has none; give all the same, in {}",
                         hello.node, kSecretSources);
    }
    const std::string differences = hello.differences_from(Hello::of(options_));
    if (!differences.empty()) {
      return fmt::format("the nodes differ: {}; give all the same version, model and settings",
                         differences);
    }
    if (hello.node < 1 || hello.node >= options_.nodes || members_.contains(hello.node)) {
      return fmt::format("--node-rank {} is not free; give each node its own, from 0 to {}",
                         hello.node, options_.nodes - 1);
    }
    return {};
  }

  void admit(Link& link, int node) {
    link.trust();
    link.send(FrameKind::kHeartbeat);
    members_[node] = link.shared_from_this();
    if (std::ssize(members_) + 1 < options_.nodes) return;
    for (const auto& [number, member] : members_) member->send(FrameKind::kStart);
    start(members_);
  }

  static void turn_away(Link& link, const std::string& reason) {
    link.send(FrameKind::kFailure, reason);
    link.finish();
  }

  /// Nodes that are a little late get the reason too, or they would call in vain for minutes.
  void refuse_all(const std::string& reason) {
    for (const auto& [node, member] : std::exchange(members_, {})) turn_away(*member, reason);
    if (refusal_.empty()) after(deadline_, options_.silence_limit, [this] { give_up(refusal_); });
    refusal_ = reason;
    if (arrivals_ + 1 >= options_.nodes) give_up(refusal_);
  }

  void lose_patience() {
    if (started_) return;
    std::vector<int> missing;
    for (int node = 1; node < options_.nodes; ++node) {
      if (!members_.contains(node)) missing.push_back(node);
    }
    const std::string reason = fmt::format(
        "no node with --node-rank {} joined within {:g} s; start all {} (--nnodes) with "
        "--master-addr {} --master-port {}",
        fmt::join(missing, " or "), seconds(options_.start_patience), options_.nodes,
        options_.leader_address, options_.leader_port);
    for (const auto& [node, member] : members_) turn_away(*member, reason);
    give_up(reason);
  }

  tcp::acceptor acceptor_{io_};
  std::map<std::shared_ptr<Link>, Stranger> strangers_;
  Links members_;
  int arrivals_ = 0;
  std::string refusal_;
};

class Follower final : public Party {
 public:
  Follower(asio::io_context& io, const ClusterOptions& options, Handlers handlers)
      : Party(io, options, std::move(handlers)) {
    log_info("Joining node 0 at {}, port {}", options_.leader_address, options_.leader_port);
    after(deadline_, options_.start_patience, [this] {
      // A leader that has answered knows better who is missing, and has its own deadline.
      if (link_ && link_->is_trusted()) return;
      fail_to_reach(fmt::format(" within {:g} s", seconds(options_.start_patience)));
    });
    dial();
  }

  void stop() override {
    Party::stop();
    if (link_ && !started_) link_->close();
  }

 private:
  // The name is resolved each time: an orchestrator may publish it only when the leader runs.
  void dial() {
    const std::vector<tcp::endpoint> endpoints =
        resolve_leader(io_.get_executor(), options_.leader_address, options_.leader_port);
    if (endpoints.empty()) return dial_later("the name does not resolve");
    link_ = make_link(tcp::socket(io_));
    hello_ = Hello::of(options_).pack();
    link_->dial(endpoints[attempts_++ % endpoints.size()], hello_);
  }

  void dial_later(const std::string& obstacle) {
    if (obstacles_.insert(obstacle).second) log_info("Still waiting for node 0: {}", obstacle);
    obstacle_ = obstacle;
    after(retry_, kRetryDelay, [this] { dial(); });
  }

  void on_frame(Link& link, FrameKind kind, std::string payload) override {
    if (started_) return handlers_.on_frame(0, kind, std::move(payload));
    if (kind == FrameKind::kFailure) return give_up(payload);
    if (!options_.secret.empty() && !link.is_trusted()) return meet(link, kind, payload);
    link.trust();
    if (kind == FrameKind::kStart) start({{0, link_}});
  }

  void meet(Link& link, FrameKind kind, const std::string& payload) {
    if (kind == FrameKind::kChallenge) {
      nonce_ = payload;
      return link.send(FrameKind::kProof, signer_.sign({kNodePurpose, hello_, nonce_}));
    }
    if (kind == FrameKind::kProof &&
        signer_.has_signed({kLeaderPurpose, hello_, nonce_}, payload)) {
      return link.trust();
    }
    obstacle_ = "what answers there does not know the secret";
    fail_to_reach("");
  }

  void on_loss(Link& link, const std::string& cause) override {
    if (started_) return handlers_.on_loss(0, cause);
    if (link.is_trusted()) return give_up("node 0 was lost before the start: " + cause);
    if (!link.is_foreign()) return dial_later(cause);
    obstacle_ = cause;
    fail_to_reach("");
  }

  void fail_to_reach(const std::string& when) {
    give_up(
        fmt::format("cannot reach node 0 at {}, port {}{}: {}; check --master-addr and "
                    "--master-port, and that one node has --node-rank 0",
                    options_.leader_address, options_.leader_port, when, obstacle_));
  }

  std::shared_ptr<Link> link_;
  std::string hello_;
  /// The leader's.
  std::string nonce_;
  std::size_t attempts_ = 0;
  std::string obstacle_ = "it does not answer";
  /// Each is logged once.
  std::set<std::string> obstacles_;
};

}  // namespace

std::unique_ptr<Gathering> Gathering::begin(asio::io_context& io, const ClusterOptions& options,
                                            Handlers handlers) {
  if (options.nodes < 2) fail("a cluster needs --nnodes of 2 or more, not {}", options.nodes);
  if (options.node < 0 || options.node >= options.nodes) {
    fail("--node-rank must be from 0 to {} with --nnodes {}, not {}", options.nodes - 1,
         options.nodes, options.node);
  }
  if (options.leader_address.empty()) {
    fail("--nnodes {} needs --master-addr, the address of the node with --node-rank 0",
         options.nodes);
  }
  if (options.leader_port < 1 || options.leader_port > kMaxPort) {
    fail("--master-port must be from 1 to {}, not {}", kMaxPort, options.leader_port);
  }
  ClusterOptions plain = options;
  std::erase_if(plain.leader_address, [](char c) { return c == '[' || c == ']'; });
  if (options.node == 0) return std::make_unique<Leader>(io, plain, std::move(handlers));
  return std::make_unique<Follower>(io, plain, std::move(handlers));
}

}  // namespace sailfin
