use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;
use std::{fs, thread};

use sha2::Digest;

use super::*;

const IMAGE: &str = "the bytes of an image";

/// A server that answers one connection after another.
fn serve_with(count: usize, mut answer: impl FnMut(&TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().take(count).flatten() {
            stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            answer(&stream);
        }
    });
    format!("http://{address}")
}

fn serve(responses: &[String]) -> String {
    let mut remaining = responses.to_vec();
    serve_with(responses.len(), move |mut stream| stream.write_all(remaining.remove(0).as_bytes()).unwrap())
}

fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn redirect(location: &str) -> String {
    format!("HTTP/1.1 302 Found\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n")
}

fn sha256_list() -> String {
    ok(&format!("{}  old-disk.img\n{}  disk.img\n", "0".repeat(64), hex::encode(Sha256::digest(IMAGE))))
}

#[derive(Default)]
struct LastBytes(Mutex<Option<(u64, Option<u64>)>>);

impl Progress for LastBytes {
    fn bytes(&self, done: u64, total: Option<u64>) {
        *self.0.lock().unwrap() = Some((done, total));
    }
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}

/// The downloaded text, or the error's message. Either way, nothing else may be left in the folder.
fn download(responses: &[String], progress: &dyn Progress) -> Result<String, String> {
    let (server, folder) = (serve(responses), tempfile::tempdir().unwrap());
    let to = folder.path().join("saved");
    let result = checked(&format!("{server}/disk.img?token=secret"), &format!("{server}/SUMS"), &to, progress);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), usize::from(result.is_ok()));
    result.map(|()| fs::read_to_string(to).unwrap()).map_err(|error| error.message.replace(&server, "SERVER"))
}

fn failure(responses: &[String]) -> String {
    download(responses, &LastBytes::default()).unwrap_err()
}

#[test]
fn a_matching_file_is_saved_and_its_bytes_are_reported() {
    let progress = LastBytes::default();
    assert_eq!(download(&[sha256_list(), ok(IMAGE)], &progress).unwrap(), IMAGE);
    assert_eq!(*progress.0.lock().unwrap(), Some((21, Some(21))));
}

#[test]
fn sha512_in_binary_mode_and_redirects_work() {
    let list = ok(&format!("{} *disk.img\r\n", hex::encode_upper(Sha512::digest(IMAGE))));
    assert_eq!(download(&[list, redirect("/moved"), ok(IMAGE)], &LastBytes::default()).unwrap(), IMAGE);
}

#[test]
fn a_mismatch_is_refused() {
    assert_eq!(failure(&[sha256_list(), ok("other")]), "disk.img does not match its checksum in SERVER/SUMS");
}

#[test]
fn a_file_without_a_strong_checksum_is_refused() {
    let md5_only = ok(&format!("{}  disk.img\n", "0".repeat(32)));
    assert_eq!(failure(&[md5_only]), "SERVER/SUMS has no SHA-256 or SHA-512 line for disk.img");
}

#[test]
fn a_missing_file_gives_the_status() {
    let message = failure(&[sha256_list(), "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".into()]);
    assert_eq!(message, "cannot download SERVER/disk.img: the server answered 404 Not Found");
}

#[test]
fn a_cut_connection_is_named() {
    let message = failure(&[sha256_list(), ok(IMAGE).replace(" an image", "")]);
    assert_eq!(message, "cannot download SERVER/disk.img: the connection was cut short");
}

#[test]
fn a_redirect_cannot_lead_to_plain_http_elsewhere() {
    let message = failure(&[redirect("http://mirror.test/SUMS")]);
    assert!(message.contains("http://mirror.test/SUMS is not https"), "{message}");
}

#[test]
fn endless_redirects_end() {
    assert_eq!(failure(&vec![redirect("/again"); 11]), "cannot download SERVER/SUMS: too many redirects");
}

#[test]
fn a_stalled_server_is_given_up() {
    let server = serve_with(1, |mut stream| {
        stream.write_all(ok(IMAGE).replace(" an image", "").as_bytes()).unwrap();
        let _until_closed = stream.read(&mut [0]);
    });
    let error = transfer::get((&server.parse().unwrap(), None), Duration::from_millis(200), |_, _| Ok(())).unwrap_err();
    assert_eq!(error.message, "the server stopped sending");
}
