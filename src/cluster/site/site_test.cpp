#include <cmath>
#include <random>
#include <set>

#include "cluster/site/chart_frame.h"
#include "cluster/site/cluster.h"
#include "cluster/site/html_page.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

TEST(Cluster, NeedsOnlyItsCounts) {
  const Cluster cluster =
      parse_cluster("nodes = 4\r\ndevices_per_node = 8\r\nnodes_per_rack = 2", "a/b.toml");
  EXPECT_EQ(cluster.name, "b");
  EXPECT_EQ(cluster.devices(), 32);
  EXPECT_EQ(cluster.device.tflops, 0);
}

TEST(Cluster, IsReadAsNotepadSavesIt) {
  const std::string text = "nodes = 4\r\ndevices_per_node = 8\r\n";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : text) utf16.append({letter, '\0'});
  const ScratchFolder folder;
  for (const std::string& saved : {"\xEF\xBB\xBF" + text, utf16})
    EXPECT_EQ(load_cluster(folder.write("a.toml", saved)).devices(), 32);
}

TEST(Cluster, EveryBundledOneNamesItsSources) {
  for (const std::string& name : bundled_clusters()) EXPECT_FALSE(load_cluster(name).sources.empty()) << name;
}

TEST(Cluster, AFigureOfItsOwnIsNoLongerAssumed) {
  const Cluster cluster = parse_cluster("base = 'h100'\n[network]\nnode_gbit_per_s = 800", "c.toml");
  EXPECT_EQ(cluster.device.tflops, 989);
  EXPECT_EQ(cluster.network.node_gbit_per_s, 800);
  EXPECT_THAT(cluster.assumed, Not(Contains("network.node_gbit_per_s")));
  EXPECT_THAT(cluster.assumed, Contains("power.pue"));
}

TEST(Cluster, RefusalsNameThePlaceAndTheCure) {
  EXPECT_THAT(refusal([] { load_cluster("h10"); }), HasSubstr("did you mean h100?"));
  EXPECT_THAT(refusal([] { parse_cluster("nodes = 2", "c.toml"); }), HasSubstr("devices_per_node = 8"));
  EXPECT_THAT(refusal([] { parse_cluster("base = 'h100'\n[device]\ntflop = 3", "c.toml"); }),
              HasSubstr("c.toml:3: unknown key device.tflop; did you mean device.tflops?"));
  EXPECT_THAT(refusal([] { parse_cluster("base = 'h100'\nassumed = ['node']", "c.toml"); }),
              HasSubstr("\"nodes\""));
}

TEST(Failures, EffectiveTimeAgreesWithAPlayedOutRun) {
  constexpr double kMtbf = 5000, kInterval = 900, kSave = 100, kRestart = 400;
  std::mt19937_64 random(1);
  std::exponential_distribution<double> next_failure(1 / kMtbf);
  double clock = 0;
  double kept = 0;
  for (int failure = 0; failure < 200000; ++failure) {
    const double alive = next_failure(random);
    clock += alive;
    kept += kInterval * std::floor(std::max(alive - kRestart, 0.0) / (kInterval + kSave));
  }
  EXPECT_NEAR(effective_time(kMtbf, kInterval, kSave, kRestart), kept / clock, 0.003);
}

TEST(Failures, NoOtherIntervalDoesBetter) {
  for (const double save : {1.0, 60.0, 900.0}) {
    const double best = checkpoint_interval_seconds(10000, save);
    for (const double factor : {0.9, 1.1}) {
      EXPECT_GT(effective_time(10000, best, save, 300), effective_time(10000, best * factor, save, 300));
    }
  }
  const double never = FailureModel{.device_mtbf_hours = 0}.mtbf_seconds(8);
  EXPECT_EQ(effective_time(never, checkpoint_interval_seconds(never, 60), 60, 300), 1);
}

TEST(HtmlPage, TextStaysTextAndOddValuesAreLeftOut) {
  const std::string text = "<script>\"\xff";
  HtmlPage page(text);
  page.table({{text}, {text}});
  page.list({text});
  const Chart chart = {text, {text, true}, {text}, {{text, {{1, 2, text}, {0, 3}, {4, NAN}}}}};
  page.lines(chart);
  page.scatter(chart);
  page.lines({});
  page.bars({text, text, {text, "b"}, {{text, {INFINITY}}}});
  page.timeline({text, text, {text}, {{.name = text, .items = {{0, 1, 2, text}, {0, NAN, 2}, {7, 1, 2}}}}});
  const std::string html = page.html();
  const size_t body = html.find("<body>");
  for (const char* bad : {"<script", "\xff", "nan", "inf"})
    EXPECT_THAT(html.substr(body, html.rfind("<script") - body), Not(HasSubstr(bad)));
  EXPECT_THAT(page.html(), HasSubstr("&#60;script&#62;&#34;\uFFFD"));
}

TEST(Chart, ThinningKeepsTheEndsAndEverySpike) {
  std::vector<double> values(100'000, 1);
  std::vector<size_t> wanted = {0, values.size() - 1};
  for (size_t i = 1; i < 100; ++i) {
    wanted.push_back(i * 997);
    values[i * 997] = i % 2 == 0 ? 2 : 0;
    values[i * 997 + 1] = NAN;
  }
  const std::vector<size_t> kept = thin_out(values);
  EXPECT_LT(kept.size(), 1003);
  EXPECT_TRUE(std::ranges::is_sorted(kept));
  EXPECT_THAT(kept, testing::IsSupersetOf(wanted));
}

TEST(Chart, TicksCoverTheValuesAndNoTwoReadAlike) {
  for (const double low : {0.0, 1e-7, 0.03, 1.0, 999.9, 99'999.0, 1e6, -5e9, 3e13, 1e40}) {
    for (const double spread : {0.0, 1e-6, 0.004, 0.7, 50.0}) {
      const double high = low + spread * (low == 0 ? 1 : std::abs(low));
      const ChartScale scale({}, {low, high}, 0, 100);
      const std::vector<std::string> labels = scale.labels();
      EXPECT_EQ(std::set(labels.begin(), labels.end()).size(), labels.size()) << low << " " << high;
      EXPECT_LE(labels.size(), 9);
      EXPECT_GE(scale(low), -0.01);
      EXPECT_LE(scale(high), 100.01);
    }
  }
  EXPECT_THAT(ChartScale({}, {0, 1e6}, 0, 1).labels(),
              testing::ElementsAre("0", "0.2M", "0.4M", "0.6M", "0.8M", "1.0M"));
}

}  // namespace
}  // namespace keel
