//! A WebVTT track beside each recording, with a chapter for each tool call.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_drivers::agents::{Event, describe_call_without_prefix, read_events};
use execbro_drivers::secrets::masked;
use execbro_drivers::tree;
use jiff::Timestamp;

fn get_start_time_path(video: &Path) -> PathBuf {
    video.with_file_name(format!(".{}.start", video.file_name().unwrap_or_default().display()))
}

/// Records the current time as the start of `video`. The end is the file's modification time.
pub(crate) fn record_start_time(video: &Path) -> Result<()> {
    Ok(fs_err::write(get_start_time_path(video), Timestamp::now().to_string())?)
}

struct Track {
    file: BufWriter<fs_err::File>,
    start: Timestamp,
    end: Timestamp,
    /// The title and start time of the chapter that is not written yet.
    current: (String, Timestamp),
}

impl Track {
    fn from_video(video: &Path) -> Result<Self> {
        let start = fs_err::read_to_string(get_start_time_path(video))?.parse()?;
        let mut file = BufWriter::new(fs_err::File::create(video.with_extension("chapters.vtt"))?);
        file.write_all(b"WEBVTT\n")?;
        let is_proof = video.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"proof"));
        let title = if is_proof { "The proof starts" } else { "The app starts" };
        Ok(Self { file, start, end: fs_err::metadata(video)?.modified()?.try_into()?, current: (title.into(), start) })
    }

    fn start_chapter(&mut self, title: String, start_time: Timestamp) -> std::io::Result<()> {
        let format_timestamp = |time: Timestamp| {
            let ms = time.duration_since(self.start).as_millis();
            format!("{:02}:{:02}:{:02}.{:03}", ms / 3_600_000, ms / 60_000 % 60, ms / 1000 % 60, ms % 1000)
        };
        // A cue cannot be empty, and parallel calls share one timestamp.
        let start_time = start_time.max(self.current.1 + jiff::SignedDuration::from_millis(1));
        let (previous_title, previous_start) = std::mem::replace(&mut self.current, (title, start_time));
        let text = masked(&previous_title)
            .replace(char::is_control, " ")
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        write!(self.file, "\n{} --> {}\n{text}\n", format_timestamp(previous_start), format_timestamp(start_time))
    }
}

pub(super) fn write_chapters(directory: &Path, transcript: &Path) -> Result<()> {
    let videos = tree::list_children(directory).into_iter().filter(|file| get_start_time_path(file).exists());
    let mut tracks = videos.map(|video| Track::from_video(&video)).collect::<Result<Vec<_>>>()?;
    if tracks.is_empty() {
        return Ok(());
    }
    let mut write_result = Ok(());
    read_events(transcript, |time, event| {
        let (Some(time), Event::Call { tool, input, .. }, Ok(())) = (time, event, &write_result) else { return };
        let title = describe_call_without_prefix(&tool, input);
        write_result = tracks
            .iter_mut()
            .filter(|track| (track.start..track.end).contains(&time))
            .try_for_each(|track| track.start_chapter(title.clone(), time));
    })?;
    write_result?;
    Ok(tracks
        .iter_mut()
        .try_for_each(|track| track.start_chapter(String::new(), track.end).and_then(|()| track.file.flush()))?)
}
