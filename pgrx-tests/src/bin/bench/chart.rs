//! A bar for each ratio to a built-in subscription, in SVG.

use std::sync::{Mutex, PoisonError};

static BARS: Mutex<Vec<(&str, String, f64)>> = Mutex::new(Vec::new());

const LINE: usize = 20;
const LEFT: f64 = 230.0;
const WIDTH: f64 = 420.0;

pub fn add(group: &'static str, name: &str, ratio: f64) {
    BARS.lock().unwrap_or_else(PoisonError::into_inner).push((group, name.to_owned(), ratio));
}

pub fn draw() -> String {
    let all = BARS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut bars: Vec<_> = all.iter().collect();
    bars.sort_by_key(|(group, ..)| all.iter().position(|(first, ..)| first == group));
    let scale = WIDTH / bars.iter().map(|(.., ratio)| *ratio).fold(1.0, f64::max);
    let (mut body, mut y) = (String::new(), LINE);
    for group in bars.chunk_by(|one, other| one.0 == other.0) {
        y += LINE + LINE / 2;
        body += &format!("<text x='10' y='{y}' font-weight='bold'>{}</text>\n", group[0].0);
        for (_, name, ratio) in group {
            y += LINE;
            body += &format!(
                "<text x='20' y='{y}'>{name}</text><rect x='{LEFT}' y='{}' width='{:.0}' height='14' fill='#336791'/><text x='{:.0}' y='{y}'>{ratio:.1}</text>\n",
                y - 12,
                ratio * scale,
                LEFT + ratio * scale + 5.0
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='700' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='10' y='{LINE}'>Speed in draining a backlog. The line is a built-in subscription's.</text>\n\
         {body}<path d='M{:.0} {} V{}' stroke='#d9822b' stroke-width='2'/>\n</svg>\n",
        y + LINE,
        LEFT + scale,
        3 * LINE - 6,
        y + 6
    )
}
