#include "report/html.h"

#include <fmt/core.h>

#include <algorithm>

#include "quench/text.h"
#include "report/style.h"

namespace quench::report {
namespace {

Html whole_table(std::span<const Column> columns, std::span<const Row> rows) {
  Html head;
  for (const Column& column : columns)
    head += element(column.is_number ? "th class=n" : "th", column.title);
  Html body;
  for (const Row& row : rows) {
    Html cells;
    for (size_t i = 0; i < row.size(); ++i)
      cells += element(columns[i].is_number ? "td class=n" : "td", row[i]);
    body += element("tr", cells) + Html::raw("\n");
  }
  return element("div class=scroll",
                 element("table", element("thead", element("tr", head)) + element("tbody", body)));
}

}  // namespace

Html::Html(const std::string& text) {
  for (const char letter : printable(text)) {
    switch (letter) {
      case '<':
        markup_ += "&lt;";
        break;
      case '>':
        markup_ += "&gt;";
        break;
      case '&':
        markup_ += "&amp;";
        break;
      default:
        markup_ += letter;
    }
  }
}

Html Html::raw(std::string markup) {
  Html html;
  html.markup_ = std::move(markup);
  return html;
}

Html element(std::string_view start, const Html& content) {
  return Html::raw(
      fmt::format("<{}>{}</{}>", start, content.markup(), start.substr(0, start.find(' '))));
}

// bdi keeps a name that runs right to left from turning its neighbours round.
Html name(const std::string& text) { return element("bdi", text); }

Html bar(double share) {
  const double percent = 100 * std::clamp(share, 0.0, 1.0);
  return element("span class=bar", element(fmt::format("i style=width:{:.1f}%", percent), {})) +
         fmt::format("{:.1f}%", percent);
}

Html table(std::span<const Column> columns, std::span<const Row> rows, size_t shown) {
  if (rows.size() <= shown) return whole_table(columns, rows);
  return whole_table(columns, rows.first(shown)) +
         folded(fmt::format("{} more", rows.size() - shown),
                whole_table(columns, rows.subspan(shown)));
}

Html folded(const Html& summary, const Html& content, bool is_open) {
  return element(is_open ? "details open" : "details", element("summary", summary) + content);
}

std::string document(const std::string& title, const Html& subtitle,
                     std::span<const Section> sections) {
  Html links;
  Html body;
  for (const Section& section : sections) {
    if (section.body.markup().empty()) continue;
    links += element(fmt::format("a href=#{}", section.id), section.title);
    body += element(fmt::format("section id={}", section.id),
                    element("h2", section.title) + section.body) +
            Html::raw("\n");
  }
  const Html head =
      Html::raw(
          "<meta charset=utf-8><meta name=viewport content='width=device-width,initial-scale=1'>"
          "<meta http-equiv=Content-Security-Policy "
          "content=\"default-src 'none'; style-src 'unsafe-inline'\">") +
      element("title", title + " · quench") + element("style", Html::raw(kStyle));
  const Html header =
      element("h1", name(title)) + element("p class=dim", subtitle) + element("nav", links);
  return "<!doctype html>\n" +
         element("html lang=en", element("head", head) + element("body", element("header", header) +
                                                                             element("main", body)))
             .markup() +
         "\n";
}

}  // namespace quench::report
