#include <cmath>
#include <set>

#include "charts/chart_frame.h"
#include "charts/html_page.h"
#include "support/helpers.h"

namespace keel {
namespace {

using testing::HasSubstr;
using testing::Not;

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
