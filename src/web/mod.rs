pub fn standalone_report(_: &crate::report::Report) -> Result<String, String> {
    Err(String::new())
}
