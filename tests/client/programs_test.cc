// embedctl and the demo, run as a user would.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "examples/recommender/ratings.h"
#include "tests/client/fixture.h"

namespace embedserve::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// Returns both output streams.
std::string Shell(const std::string& command, int expected_exit = 0) {
  FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  std::string output;
  for (int c = fgetc(pipe); c != EOF; c = fgetc(pipe)) output += static_cast<char>(c);
  EXPECT_EQ(pclose(pipe), W_EXITCODE(expected_exit, 0)) << command << "\n" << output;
  return output;
}

std::string Command(const std::string& program, const ServerProcess& server) {
  return absl::StrCat("'" BUILD_DIR "/bin/", program, "' --server=", server.address(), " ");
}

using Programs = ServerTest;

TEST_F(Programs, EmbedctlShowsTablesAndStatus) {
  v1::Table table = Definition("items", 1'000'000, 8);
  table.set_dtype(v1::DTYPE_FLOAT16);
  table.clear_optimizer();
  Ok(client_.CreateTable(table));
  const std::string embedctl = Command("embedctl", server_);
  const std::string tables = Shell(embedctl + "tables");
  EXPECT_THAT(tables, ContainsRegex("\nitems +1,000,000 +8 +float16 +15.3 MiB +frozen +0 +c"));
  EXPECT_THAT(tables, ContainsRegex("\nt +4 +2 +float32 +[0-9]+ B +sgd lr=1 +0 +c"));
  EXPECT_THAT(Shell(embedctl + "status"), ContainsRegex("tables +2\n.*\n0 +c.* 15.3 MiB"));
  EXPECT_THAT(Shell(embedctl + "tabels", 2), HasSubstr("no command 'tabels'"));
  EXPECT_THAT(Shell(embedctl + "tables t", 2), HasSubstr("expected: embedctl tables"));
}

TEST(Embedctl, NeedsTheTokenAndTheServer) {
  std::string embedctl;
  {
    setenv("EMBEDSERVE_TOKEN", "sesame\n", 1);  // As from a file.
    const ServerProcess server;
    embedctl = Command("embedctl", server);
    EXPECT_EQ(Shell(embedctl + "tables"), "No tables.\n");
    unsetenv("EMBEDSERVE_TOKEN");
    EXPECT_THAT(Shell(embedctl + "tables", 1), HasSubstr("EMBEDSERVE_TOKEN"));
    EXPECT_EQ(Shell(embedctl + "health"), "SERVING\n");
  }
  EXPECT_THAT(Shell(embedctl + "health", 1), ContainsRegex("127.0.0.1:[0-9]+ is unavailable"));
}

TEST_F(Programs, DemoLearnsAndRepeatsItself) {
  const std::string first = Shell(Command("embedserve_demo", server_));
  const std::string second = Shell(Command("embedserve_demo", server_));
  EXPECT_THAT(first, HasSubstr("generated"));
  const std::string label = "recall@20: ";
  const std::string results = first.substr(first.find(label) + label.size());
  EXPECT_GT(std::stod(results), 0.3);  // Guessing gets 0.01.
  EXPECT_THAT(results, ContainsRegex("checksum: [0-9a-f]{16}"));
  EXPECT_THAT(second, HasSubstr(label + results));
}

absl::StatusOr<demo::Ratings> ReadText(const std::string& text) {
  const std::string path = absl::StrCat(::testing::TempDir(), "ratings", getpid(), ".csv");
  std::ofstream(path) << text;
  absl::StatusOr<demo::Ratings> ratings = demo::ReadRatings(path);
  std::filesystem::remove(path);
  return ratings;
}

TEST(DemoRatings, AreReadAsPeopleSaveThem) {
  for (const char* text : {
           "userId,movieId,rating,timestamp\n1,7,4.0,20\n1,5,3.5,10\n2,7,1.0,30\n",
           "\xEF\xBB\xBFuserId,movieId,timestamp\r\n2,7,30\r\n\r\n1,7,20\r\n,,\r\n1,5,10",
           "Ratings\r\rTIMESTAMP;Rating;Movie ID;user_id\r20;4,0;7;1\r10;3,5;5;1\r30;1;7;2\r",
           "\"userId\", title,movieId,timestamp\n\"1\",\"A, B\", 7 ,20\n1,C,5.0,10,\n2,,7,30\n",
       }) {
    EXPECT_EQ(Ok(ReadText(text)).users, (std::vector<Ints>{{0, 1}, {1}})) << text;
  }
}

TEST(DemoRatings, FaultsAreNamed) {
  const std::string header = "userId,movieId,rating,timestamp\r\n";
  EXPECT_TRUE(Refused(ReadText("1,7,4.0,20\n"), "userId, movieId and timestamp"));
  EXPECT_TRUE(Refused(ReadText(header + "1,7,4,9.6E+08"), "line 2: timestamp is '9.6E+08'"));
  EXPECT_TRUE(Refused(ReadText(header + "1,7"), "line 2 has 2 fields"));
  EXPECT_TRUE(Refused(ReadText(header + "1,7,3,5,20"), "line 2 has 5 fields"));
  EXPECT_TRUE(Fails(demo::ReadRatings(BUILD_DIR "/absent.csv"), absl::StatusCode::kNotFound));
}

}  // namespace
}  // namespace embedserve::testing
