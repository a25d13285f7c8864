#include "backends/cuda/plans/transport.h"

#include <gmock/gmock.h>

#include "sailfin/error.h"

namespace sailfin::cuda {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kMostPeers = 16;

/// Why NCCL is taken, or else "peers".
std::string choice(const GroupFacts& facts) {
  return choose_transport(facts, kMostPeers).why_nccl.value_or("peers");
}

bool keeps_nccl_off_peers(const GroupFacts& facts) {
  return choose_transport(facts, kMostPeers).keeps_nccl_off_peers;
}

TEST(Transport, MoreThanTwoGpusNeedNvlink) {
  EXPECT_EQ(choice({.size = 2, .gpus = 2}), "peers");
  EXPECT_THAT(choice({.size = 3, .gpus = 3}), HasSubstr("no NVLink"));
  EXPECT_FALSE(keeps_nccl_off_peers({.size = 3, .gpus = 3}));
  EXPECT_EQ(choice({.size = 16, .gpus = 16, .has_nvlink = true}), "peers");
  EXPECT_THAT(choice({.size = 17, .gpus = 17, .has_nvlink = true}), HasSubstr("at most 16"));
}

TEST(Transport, WhatNcclCannotDoStaysOnSoundPcie) {
  EXPECT_EQ(choice({.size = 8, .gpus = 1}), "peers");
  EXPECT_EQ(choice({.size = 8, .gpus = 4}), "peers");
  EXPECT_EQ(choice({.size = 4, .gpus = 4, .is_deterministic = true}), "peers");
  EXPECT_EQ(choice({.size = 4, .gpus = 4, .compresses = true}), "peers");
}

TEST(Transport, LostWritesKeepNcclOffPeerMemoryToo) {
  for (const bool spans_nodes : {false, true}) {
    for (const PeerUse allowed : {PeerUse::kAny, PeerUse::kByNcclAlone}) {
      const GroupFacts facts = {.size = 4,
                                .allowed = allowed,
                                .spans_nodes = spans_nodes,
                                .gpus = 2,
                                .access = PeerAccess::kBroken,
                                .has_nvlink = true,
                                .compresses = true};
      EXPECT_NE(choice(facts), "peers");
      EXPECT_TRUE(keeps_nccl_off_peers(facts));
    }
  }
  const GroupFacts without_access = {.size = 2, .gpus = 2, .access = PeerAccess::kAbsent};
  EXPECT_THAT(choice(without_access), HasSubstr("cannot reach"));
  EXPECT_FALSE(keeps_nccl_off_peers(without_access));
}

TEST(Transport, TheUserCanChooseNccl) {
  GroupFacts facts = {.size = 2, .allowed = PeerUse::kByNcclAlone, .gpus = 2, .has_nvlink = true};
  EXPECT_THAT(choice(facts), HasSubstr("--disable-custom-all-reduce"));
  EXPECT_FALSE(keeps_nccl_off_peers(facts));
  facts.allowed = PeerUse::kNone;
  EXPECT_THAT(choice(facts), HasSubstr("NCCL_P2P_DISABLE"));
  EXPECT_TRUE(keeps_nccl_off_peers(facts));
}

TEST(Transport, DeterminismAllowsNcclForTwoRanksAlone) {
  GroupFacts facts = {
      .size = 2, .gpus = 2, .access = PeerAccess::kBroken, .is_deterministic = true};
  EXPECT_THAT(choice(facts), HasSubstr("lose data"));
  facts.size = facts.gpus = 4;
  EXPECT_THAT([&] { choice(facts); },
              ThrowsMessage<Error>(AllOf(HasSubstr("--deterministic"), HasSubstr("lose data"))));
}

}  // namespace
}  // namespace sailfin::cuda
