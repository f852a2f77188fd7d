//! Listings, in columns that line up.

use console::measure_text_width as width;

use crate::safe;

/// Leaves out `spare` columns, in their order, while the table is wider than `room`.
pub fn fitted(headers: &[&str], rows: Vec<Vec<String>>, spare: &[&str], room: usize) -> String {
    let mut lines = vec![headers.iter().map(|header| safe::line(header)).collect::<Vec<_>>()];
    lines.extend(rows.into_iter().map(|row| row.iter().map(|cell| safe::line(cell)).collect()));
    for name in spare {
        let is_too_wide = padded(&lines).lines().any(|line| width(line) > room);
        if let Some(column) = lines[0].iter().position(|header| header == name).filter(|_| is_too_wide) {
            lines.iter_mut().for_each(|line| drop(line.remove(column)));
        }
    }
    padded(&lines)
}

fn padded(lines: &[Vec<String>]) -> String {
    let widest = |column| lines.iter().filter_map(|line| line.get(column)).map(|cell: &String| width(cell)).max();
    let widths: Vec<usize> = (0..).map_while(widest).collect();
    let mut table = String::new();
    for line in lines {
        let cells = line.iter().zip(&widths).map(|(cell, room)| cell.clone() + &" ".repeat(room - width(cell) + 2));
        table += cells.collect::<String>().trim_end();
        table.push('\n');
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_what_is_shown() {
        let rows = [["店", "running"], ["a\nbc", ""]].map(|row| row.map(str::to_owned).to_vec());
        assert_eq!(fitted(&["NAME", "STATE"], rows.to_vec(), &[], 5), "NAME   STATE\n店     running\na\\nbc\n");
    }

    #[test]
    fn no_more_columns_are_left_out_than_need_be() {
        let header = |room| fitted(&["NAME", "CPUS", "DISK", "FOLDER"], Vec::new(), &["DISK", "CPUS"], room);
        assert_eq!([24, 23, 5].map(header), ["NAME  CPUS  DISK  FOLDER\n", "NAME  CPUS  FOLDER\n", "NAME  FOLDER\n"]);
    }
}
