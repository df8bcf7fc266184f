#include "cluster/site/html_page.h"

#include <fmt/format.h>

namespace keel {
namespace {

// The files beside this one.
constexpr std::pair<std::string_view, std::string_view> kStyle[] = {
#include "page_style.inc"
};

std::string element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>", tag, escape_html(text));
}

}  // namespace

std::string_view page_style() { return kStyle[0].second; }

void HtmlPage::heading(std::string_view text) { body_ += element("h2", text) + '\n'; }
void HtmlPage::paragraph(std::string_view text) { body_ += element("p", text) + '\n'; }

void HtmlPage::list(const std::vector<std::string>& items) {
  body_ += "<ul>";
  for (const std::string& item : items) body_ += element("li", item);
  body_ += "</ul>\n";
}

void HtmlPage::table(const std::vector<std::vector<std::string>>& rows) {
  body_ += "<div class=\"scroll\"><table>\n";
  for (size_t row = 0; row < rows.size(); ++row) {
    body_ += "<tr>";
    for (const std::string& cell : rows[row]) body_ += element(row == 0 ? "th" : "td", cell);
    body_ += "</tr>\n";
  }
  body_ += "</table></div>\n";
}

std::string HtmlPage::html() const {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head><body>
<h1>{0}</h1>
{2}</body></html>
)",
                     title_, page_style(), body_);
}

}  // namespace keel
