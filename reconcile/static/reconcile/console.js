// Every page works without this script. It adds the browser's time zone, refresh, selection and keys.
"use strict";
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (zone) document.cookie = `reconcile_zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;
