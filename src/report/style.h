#pragma once

namespace quench::report {

// Text and marks have a contrast of at least 4.5 and 3 on the page, in both themes.
inline constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --page: #fff; --card: #f4f6f8; --text: #1b2026; --dim: #59636e;
  --line: #d8dee4; --warn: #9a4b00; --c0: #0b62d6; --c1: #c2570c; --c2: #14804a; --c3: #8a43c9;
  --c4: #768390; }
@media (prefers-color-scheme: dark) {
  :root { --page: #12161b; --card: #1c222a; --text: #e4e9ef; --dim: #9ba7b4; --line: #333c47;
    --warn: #f2b263; --c0: #62a8ff; --c1: #f59a52; --c2: #4cc38a; --c3: #c297f5; --c4: #8592a0; }
}
body { max-width: 1040px; margin: 0 auto; padding: 24px 20px 60px; background: var(--page);
  color: var(--text); font: 15px/1.45 system-ui, sans-serif; }
h1 { margin: 0; font-size: 26px; }
h2 { margin: 34px 0 8px; font-size: 19px; }
p { margin: 8px 0; overflow-wrap: anywhere; }
nav { display: flex; flex-wrap: wrap; gap: 2px 16px; font-size: 14px; }
a { color: var(--c0); }
bdi { overflow-wrap: anywhere; }
td bdi, summary bdi, figcaption bdi { font: 12.5px ui-monospace, monospace; }
.dim, th, figcaption { color: var(--dim); }
.lead { font-size: 18px; }
.warning { color: var(--warn); }
.cards { display: grid; gap: 12px; margin: 12px 0;
  grid-template-columns: repeat(auto-fit, minmax(230px, 1fr)); }
.cards > * { margin: 0; padding: 12px 16px; border-radius: 8px; background: var(--card); }
.cards b { display: block; font-size: 28px; }
.cards span { display: block; }
.scroll { overflow-x: auto; margin: 8px 0; }
table { width: 100%; border-collapse: collapse; font-size: 13.5px; }
th, td { padding: 3px 14px 3px 0; border-bottom: 1px solid var(--line); text-align: left;
  vertical-align: top; font-weight: normal; }
td:has(bdi) { min-width: 200px; }
.n { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
td:has(.bar) { white-space: nowrap; }
.bar { display: inline-block; width: 64px; height: 8px; margin-right: 8px; background: var(--line); }
.bar i { display: block; height: 100%; background: var(--c0); }
summary { padding: 2px 0; cursor: pointer; }
details details, details details + .scroll, #modules details > .scroll { margin-left: 20px; }
svg { display: block; width: 100%; height: auto; }
.scroll > svg { min-width: 640px; }
svg text { fill: var(--dim); stroke: none; font-size: 13px; }
svg .note { fill: var(--text); font-weight: 600; }
svg .grid { stroke: var(--line); }
svg .line, svg .guide { fill: none; stroke-width: 1.8; }
svg .guide { stroke-dasharray: 5 4; }
svg circle { fill-opacity: 0.8; }
svg rect { stroke: none; }
.legend span { margin-right: 18px; font-size: 13.5px; white-space: nowrap; }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 50%;
  background: var(--c); }
.c0 { --c: var(--c0); } .c1 { --c: var(--c1); } .c2 { --c: var(--c2); } .c3 { --c: var(--c3); }
.c4 { --c: var(--c4); }
svg g { fill: var(--c); stroke: var(--c); }
)";

}  // namespace quench::report
