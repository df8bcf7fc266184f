#include "charts/html_page.h"

#include <fmt/format.h>

#include "base/hash.h"

namespace keel {
namespace {

// The files beside this one.
constexpr std::pair<std::string_view, std::string_view> kStyle[] = {
#include "page_style.inc"
};
constexpr std::pair<std::string_view, std::string_view> kScript[] = {
#include "page_script.inc"
};

constexpr size_t kShortBytes = 24;

std::string element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>", tag, escape_html(text));
}

// Such as "-1.5%", "3m07s" or "12 GiB"; or a cell with nothing to say.
bool is_figure(std::string_view cell) {
  const size_t first = cell.find_first_not_of("+-<> ");
  return first == std::string_view::npos ||
         (cell.size() <= kShortBytes && cell[first] >= '0' && cell[first] <= '9');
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

void HtmlPage::tiles(const std::vector<std::pair<std::string, std::string>>& items) {
  body_ += "<dl class=\"tiles\">";
  for (const auto& [name, value] : items)
    body_ += fmt::format("<div>{}{}</div>", element("dt", name), element("dd", value));
  body_ += "</dl>\n";
}

void HtmlPage::table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<bool> is_text = {true};
  for (size_t row = 0; row < rows.size(); ++row) {
    is_text.resize(std::max(is_text.size(), rows[row].size()));
    for (size_t i = 0; i < rows[row].size(); ++i)
      is_text[i] = is_text[i] || (row > 0 && !is_figure(rows[row][i]));
  }
  body_ += "<div class=\"scroll\"><table>\n";
  for (size_t row = 0; row < rows.size(); ++row) {
    body_ += "<tr>";
    for (size_t i = 0; const std::string& cell : rows[row]) {
      const char* text_class = cell.size() <= kShortBytes ? "short" : "long";
      body_ += fmt::format(R"(<{0} class="{1}">{2}</{0}>)", row == 0 ? "th" : "td",
                           is_text[i++] ? text_class : "number", escape_html(cell));
    }
    body_ += "</tr>\n";
  }
  body_ += "</table></div>\n";
}

void HtmlPage::add_figure(const std::string& figure) {
  constexpr std::string_view kEnd = "</figure></div>\n";
  if (body_.ends_with(kEnd)) {
    body_.resize(body_.rfind("</div>"));
  } else {
    body_ += "<div class=\"charts\">";
  }
  body_ += figure + "</div>\n";
}

std::string HtmlPage::html() const {
  // No text in the page can know the page's hash, so no script but this one could ever run.
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-{3}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title><style>{1}</style></head><body>
<h1>{0}</h1>
{2}<script nonce="{3}">{4}</script></body></html>
)",
                     title_, page_style(), body_, content_hash(title_ + body_), kScript[0].second);
}

}  // namespace keel
