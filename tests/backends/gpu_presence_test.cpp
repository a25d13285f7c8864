#include "backends/gpu_presence.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

namespace sailfin {
namespace {

namespace fs = std::filesystem;
using enum GpuSigns::Driver;
using ::testing::HasSubstr;

TEST(GpuPresence, AMachineWithoutSignsHasNone) {
  EXPECT_FALSE(judge_gpu({.driver = kMissing}).is_present);
  // As in a CUDA image that was given no GPU.
  EXPECT_FALSE(judge_gpu({.driver = kSeesNone, .visible_devices = "0"}).is_present);
}

TEST(GpuPresence, AnyOneSignShowsAGpu) {
  EXPECT_TRUE(judge_gpu({.driver = kOther}).is_present);
  for (const auto driver : {kMissing, kSeesNone}) {
    EXPECT_TRUE(judge_gpu({.driver = driver, .has_device_file = true}).is_present);
    EXPECT_TRUE(judge_gpu({.driver = driver, .has_driverless_card = true}).is_present);
  }
  EXPECT_THAT(judge_gpu({.driver = kMissing, .has_device_file = true}).reason,
              HasSubstr("libcuda.so.1"));
}

TEST(GpuPresence, HidingAllGpusWinsButNamingAWrongOneDoesNot) {
  for (const char* devices : {"", " ", "\"\"", "-1", "-1,0", "none", "NoDevFiles"}) {
    EXPECT_FALSE(judge_gpu({kOther, devices, true, true}).is_present) << devices;
  }
  for (const char* devices : {"7", " 7", "GPU-8932f937", "MIG-c6d4f1ef"}) {
    const GpuVerdict gpu = judge_gpu({kSeesNone, devices, true});
    EXPECT_TRUE(gpu.is_present) << devices;
    EXPECT_THAT(gpu.reason, HasSubstr(devices));
  }
}

class MockMachine : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  GpuSigns signs_with_file(const std::string& name, const char* text = "") {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
    return find_gpu_signs(root_);
  }

  bool is_driverless(const char* vendor, const char* kind, const char* driver) {
    const std::string card = "sys/bus/pci/devices/0000:3b:00.0/";
    fs::remove_all(root_);
    signs_with_file(card + "vendor", vendor);
    if (driver != nullptr)
      fs::create_symlink(fs::path("../drivers") / driver, root_ / card / "driver");
    return signs_with_file(card + "class", kind).has_driverless_card;
  }

 private:
  fs::path root_ = ::testing::TempDir() + "machine-" + std::to_string(getpid());
};

TEST_F(MockMachine, OnlyANumberedDeviceFileIsAGpu) {
  EXPECT_FALSE(signs_with_file("dev/nvidiactl").has_device_file);
  EXPECT_FALSE(signs_with_file("dev/nvidia-uvm").has_device_file);
  EXPECT_TRUE(signs_with_file("dev/nvidia3").has_device_file);
}

TEST_F(MockMachine, ACardThatOthersHaveIsNotDriverless) {
  EXPECT_TRUE(is_driverless("0x10de\n", "0x030200\n", nullptr));
  EXPECT_TRUE(is_driverless("0x10de\n", "0x030000\n", "nouveau"));
  EXPECT_FALSE(is_driverless("0x10de\n", "0x030200\n", "nvidia"));
  EXPECT_FALSE(is_driverless("0x10de\n", "0x030200\n", "vfio-pci"));
  EXPECT_FALSE(is_driverless("0x10de\n", "0x060400\n", nullptr)) << "a bridge";
  EXPECT_FALSE(is_driverless("0x1a03\n", "0x030000\n", nullptr)) << "another maker's";
}

}  // namespace
}  // namespace sailfin
