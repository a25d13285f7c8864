#include <gtest/gtest.h>

#include "images/sources/addresses.h"
#include "images/sources/data_url.h"
#include "sailfin/error.h"

namespace sailfin {
namespace {

TEST(Addresses, OnlyThoseOfTheInternetArePublic) {
  for (const char* address : {"1.2.3.4", "100.63.255.255", "172.15.0.1", "172.32.0.1",
                              "223.255.255.255", "2600::1", "::ffff:1.2.3.4", "64:ff9b::102:304"}) {
    EXPECT_TRUE(is_public_address(address)) << address;
  }
  for (const char* address : {"0.0.0.0",
                              "10.1.2.3",
                              "100.127.0.1",
                              "127.8.0.1",
                              "169.254.0.7",
                              "172.31.255.255",
                              "192.168.1.1",
                              "224.0.0.1",
                              "255.255.255.255",
                              "::",
                              "::1",
                              "fd00::1",
                              "fe80::1%eth0",
                              "ff02::1",
                              "::ffff:10.0.0.1",
                              "::10.0.0.1",
                              "64:ff9b::7f00:1",
                              "2002:7f00:1::",
                              "2001::1",
                              "localhost",
                              ""}) {
    EXPECT_FALSE(is_public_address(address)) << address;
  }
}

TEST(DataUrls, TakeBase64AsClientsWriteIt) {
  const std::string bytes = "\xFB\xFF\xFEtext";
  for (const char* url :
       {"data:image/png;base64,+//+dGV4dA==", "DATA:;BASE64,-__-dGV4dA",
        "data:a/b;name=c;base64,+//+\r\ndGV4\ndA==\n", "data:;base64,%2B%2F%2F%2BdGV4dA%3D%3D"}) {
    EXPECT_EQ(read_data_url(url), bytes) << url;
  }
  EXPECT_EQ(make_data_url("image/png", bytes), "data:image/png;base64,+//+dGV4dA==");
  for (const char* url : {"data:", "data:image/png,text", "data:;base64,b'AAAA'"}) {
    EXPECT_THROW(read_data_url(url), Error) << url;
  }
}

}  // namespace
}  // namespace sailfin
