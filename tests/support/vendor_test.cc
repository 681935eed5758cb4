// A vendor's test program in miniature. Each start appends a line to starts.txt.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

static std::string variable(const char* name) { return getenv(name) ? getenv(name) : ""; }

TEST(Good, First) { printf("a line left open \xff"); }
TEST(Good, DISABLED_Never) { FAIL(); }
TEST(Good, Skips) { GTEST_SKIP() << "no half precision"; }
TEST(Good, Last) {}

TEST(Bad, Wrong) { EXPECT_EQ(2 + 2, 5); }
TEST(Bad, Throws) { throw std::runtime_error("no plan"); }
TEST(Bad, Starves) { throw std::bad_alloc(); }
TEST(Bad, Segfaults) { raise(SIGSEGV); }
TEST(Bad, WrongThenAborts) { ADD_FAILURE() << "L2 test failed"; abort(); }
TEST(Bad, GpuFaults) { fputs("Memory access fault by GPU node-1 (Agent)\n", stderr); abort(); }
TEST(Bad, ExitsQuietly) { _exit(0); }
TEST(Bad, Survives) {}

struct NoSetUp : testing::Test {
  static void SetUpTestSuite() { abort(); }
};
TEST_F(NoSetUp, One) {}
TEST_F(NoSetUp, Two) {}
TEST_F(NoSetUp, Three) {}

TEST(Stuck, Sleeps) { std::ofstream("sleeping.txt") << getpid(); pause(); }
TEST(Stuck, Next) {}

TEST(Parting, Crashes) { atexit(abort); }

TEST(Card, Breaks) {
  if (variable("CUDA_VISIBLE_DEVICES") != variable("BAD_GPU")) return;
  std::ofstream(variable("_HWVAL_ROOT") + "/dev/kmsg", std::ios::app) << variable("BAD_RECORD");
  abort();
}

struct Many : testing::TestWithParam<int> {};
TEST_P(Many, Runs) {}
INSTANTIATE_TEST_SUITE_P(Sizes, Many, testing::Range(0, std::stoi("0" + variable("MANY"))),
                         [](auto info) { return std::string(500, 'x') + std::to_string(info.param); });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Many);

int main(int argc, char** argv) {
  rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  testing::InitGoogleTest(&argc, argv);
  if (!testing::GTEST_FLAG(list_tests))
    std::ofstream("starts.txt", std::ios::app) << variable("CUDA_VISIBLE_DEVICES") << "\n";
  return RUN_ALL_TESTS();
}
