//! From a key to the request that loads it.

use std::borrow::Cow;

use reqwest::{Client, Method, RequestBuilder, Url, header::CONTENT_TYPE};

use super::place::Place;
use crate::{
    config::{GEOHASH, OriginSettings, Parts, Template},
    geo::geohash_centre,
};

const MAX_KEY: usize = 1024;
const JSON: &str = "application/json";

pub(super) struct RequestTemplate {
    parts: Parts,
    method: Method,
    url: Placed,
    headers: Vec<(String, Placed)>,
    body: Option<Placed>,
    pub uses_tls: bool,
}

/// A template, and the place of each of its holes.
struct Placed(Template, Vec<Place>);

impl Placed {
    fn words(template: Template) -> Self {
        let places = vec![Place::Word; template.holes.len()];
        Self(template, places)
    }

    fn fill<'k>(
        &self,
        value: impl Fn(&str) -> Result<Cow<'k, str>, &'static str>,
    ) -> Result<String, &'static str> {
        self.0.render(|hole, name, out| self.1[hole].write(&value(name)?, out))
    }

    fn sample(&self) -> String {
        self.fill(|_| Ok("1".into())).unwrap_or_default()
    }
}

impl RequestTemplate {
    pub fn new(settings: &OriginSettings) -> Result<Self, &'static str> {
        let places = Place::in_url(&settings.url);
        let places = places.ok_or("url: a {part} in the query must come after name=")?;
        let url = Placed(settings.url.clone(), places);
        let sample = Url::parse(&url.sample()).or(Err("url: is not a valid URL"))?;

        let mut headers = settings.headers.clone();
        let given = headers.iter().find(|(name, _)| name == CONTENT_TYPE.as_str());
        let content_type = given.map_or(JSON.into(), |(_, value)| value.end.to_ascii_lowercase());
        if given.is_none() && settings.body.is_some() {
            let json = Template { holes: Vec::new(), end: JSON.into() };
            headers.push((CONTENT_TYPE.to_string(), json));
        }
        let body = settings.body.clone().map(|body| place_body(body, &content_type));
        Ok(Self {
            parts: settings.parts.clone(),
            method: settings.method.parse().or(Err("method: is not an HTTP method"))?,
            url,
            headers: headers
                .into_iter()
                .map(|(name, value)| (name, Placed::words(value)))
                .collect(),
            body: body.transpose()?,
            uses_tls: sample.scheme() == "https",
        })
    }

    pub fn fill(&self, client: &Client, key: &[u8]) -> Result<RequestBuilder, &'static str> {
        if key.len() > MAX_KEY {
            return Err("it is longer than 1,024 bytes");
        }
        let text = str::from_utf8(key).ok().filter(|text| !text.contains(char::is_control));
        let text = text.ok_or("it is not one line of UTF-8")?;
        let part = |name: &str| text.get(self.parts.range(key, name)?);
        let centre = part(GEOHASH).map(|hash| geohash_centre(hash).ok_or("its geohash is none"));
        let centre = centre.transpose()?;
        let value = |name: &str| match (part(name), name, centre) {
            (Some(part), ..) => Ok(Cow::Borrowed(part)),
            (_, "key", _) => Ok(text.into()),
            (_, "lat", Some(centre)) => Ok(centre.lat.to_string().into()),
            (_, "lon", Some(centre)) => Ok(centre.lon.to_string().into()),
            _ => Err("it does not match the rule"),
        };
        let mut request = client.request(self.method.clone(), self.url.fill(value)?);
        for (name, header) in &self.headers {
            request = request.header(name, header.fill(value)?);
        }
        if let Some(body) = &self.body {
            request = request.body(body.fill(value)?);
        }
        Ok(request)
    }
}

fn place_body(body: Template, content_type: &str) -> Result<Placed, &'static str> {
    if content_type.contains("urlencoded") {
        let places = Place::in_form(&body).ok_or("body: a {part} must come after name=")?;
        return Ok(Placed(body, places));
    }
    if !content_type.contains("json") {
        return Ok(Placed::words(body));
    }
    let places = Place::in_json(&body).ok_or("body: a {part} must be a value, or inside one")?;
    let body = Placed(body, places);
    // A stream of values, since Elasticsearch's multi-search takes one on each line.
    let sample = body.sample();
    let mut values = serde_json::Deserializer::from_str(&sample).into_iter::<serde_json::Value>();
    if values.any(|value| value.is_err()) {
        return Err("body: is not JSON; for another syntax, set a Content-Type header");
    }
    Ok(body)
}
